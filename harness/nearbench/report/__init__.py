"""Reports for the browser, GitHub and the terminal."""
