"""The compiled code. The names below are public, for indexes that are written with numba.

The kernels' words:

    code       a value rounded to 8 bits, or to 16 on a fine grid
    word       four codes, or one float: what a SIMD lane holds
    grid       the centre and scale that turn values into codes
    panel      as many rows as one tile reads, stored word by word
    block      the panels of a run of rows
    tile       a few queries against one panel, with every sum in a register
    slack      how far rounding may have moved a row or a query
    bounds     the least and the most that a true distance can be
    limit      the k-th lowest upper bound so far; a row must get under it to matter
    gate       a row's three numbers in the tile's test
    aim        a query's three numbers in that test, worked out from its limit
    hit        a row that passes the test
    candidate  a hit that is still in doubt, and waits to be measured in float64
    credit     the hits that a query may still cost before float64 panels would be cheaper
"""

from nearbench.base.metrics import CHEBYSHEV, EUCLIDEAN, MANHATTAN, METRICS
from nearbench.kernels.any_kind import FixedScan
from nearbench.kernels.changing import ChangingScan
from nearbench.kernels.clustered.changing import ChangingCells
from nearbench.kernels.compile import call, fetch, fold_gap, inlined, kernel, lowest_bit, prefetch, splat
from nearbench.kernels.exact import ExactScan
from nearbench.kernels.heap import copy_last, empty_heap, heap_width, offer, sort_heap

__all__ = [
    "CHEBYSHEV",
    "EUCLIDEAN",
    "MANHATTAN",
    "METRICS",
    "ChangingCells",
    "ChangingScan",
    "ExactScan",
    "FixedScan",
    "call",
    "copy_last",
    "empty_heap",
    "fetch",
    "fold_gap",
    "heap_width",
    "inlined",
    "kernel",
    "lowest_bit",
    "offer",
    "prefetch",
    "sort_heap",
    "splat",
]
