"""What is asked of an index, with the truth and the scores of each kind."""
