"""Measure nearest-neighbour indexes on your own vectors: accuracy, time and memory."""

import lazy_loader

__version__ = "0.1.0"

# __init__.pyi lists the public names. Each is imported on first use, so `--help` and a worker start quickly.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
