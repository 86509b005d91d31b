"""Where runbooks come from: made to fit the data, or read from big-ann's files."""
