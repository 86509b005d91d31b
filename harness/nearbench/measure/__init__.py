"""Measuring one index in a process of its own."""
