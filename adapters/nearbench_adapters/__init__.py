"""The built-in indexes. nearbench finds them through entry points, like any plug-in."""
