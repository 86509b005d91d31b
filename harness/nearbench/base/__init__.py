"""What every layer uses. Nothing here knows of indexes, datasets or runs."""
