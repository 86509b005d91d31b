"""The child's side of a measurement: its requests, clocks and memory meter."""
