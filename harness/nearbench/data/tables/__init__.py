"""From a table of any format to a dataset. Every decision about a column is made here, on all of its rows."""
