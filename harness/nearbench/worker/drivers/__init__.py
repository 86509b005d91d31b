"""One module for each workload, with the step that a worker runs for it."""
