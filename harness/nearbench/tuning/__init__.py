"""Finding the best index and settings within a time budget."""
