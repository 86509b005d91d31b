"""Reading, splitting and scaling datasets."""
