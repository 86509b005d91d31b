"""From a `where` text, a share to keep or a dataset's own filters, to the rows that pass for each query."""
