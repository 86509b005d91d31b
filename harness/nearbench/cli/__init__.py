"""The command line: the only code that prints results or exits."""
