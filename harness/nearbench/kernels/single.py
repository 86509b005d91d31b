"""The exact scan of one query on one thread, as one compiled call."""

from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, Vectors
from nearbench.kernels.candidates import Scratch, new_scratch
from nearbench.kernels.compile import kernel
from nearbench.kernels.distance import single_rows
from nearbench.kernels.heap import copy_last, empty_heap, empty_heaps, sort_heap
from nearbench.kernels.panels import Block, Packing
from nearbench.kernels.pinned import Pinned
from nearbench.kernels.quantize import Grid
from nearbench.kernels.scan import scan


class Single(NamedTuple):
    metric: int
    grid: Grid
    block: Block
    scratch: Scratch
    ids: Array
    distances: Array
    first_credit: float
    credit: Array


def new_single(metric: int, grid: Grid, block: Block, k: int, first_credit: float) -> Single:
    scratch = new_scratch(1, len(grid.centre), k, Packing.CODED)
    return Single(metric, grid, block, scratch, *empty_heaps(1, k), first_credit, np.empty(1))


@kernel
def scan_single(pinned: Pinned[Single], query: Vectors, ids: Array, distances: Array) -> bool:
    """False if the query gave up."""
    single = pinned.record
    empty_heap(single.ids[0], single.distances[0], ids.shape[1])
    single.scratch.counts[0] = 0
    single.credit[0] = single.first_credit
    rows = single_rows(query, single.block.rows)
    scan(single.metric, single.grid, single.block, rows, single.scratch, single.ids, single.distances, single.credit)
    sort_heap(single.ids[0], single.distances[0])
    copy_last(single.ids[0], ids[0])
    copy_last(single.distances[0], distances[0])
    return single.credit[0] >= 0
