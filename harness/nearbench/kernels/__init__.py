"""The exact scan: the ground truth of every run, and the engine of `linear`."""
