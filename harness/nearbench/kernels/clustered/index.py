"""The clustered scan from Python: the chunks and threads of a search."""

import copy
import math
from functools import cached_property

import numpy as np

from nearbench.base.arrays import Array, Vectors, read_only
from nearbench.base.threads import in_parallel, split_evenly
from nearbench.kernels.clustered.kmeans import ROWS_IN_CELL
from nearbench.kernels.clustered.search import Cells, Scratch, new_scratch, search
from nearbench.kernels.clustered.subset import FewRows, with_rows_only
from nearbench.kernels.exact import ExactScan
from nearbench.kernels.pinned import Pinned, Spares

# Starting a thread costs about as much as reading this many cells, or measuring this many rows.
_WORTH_A_THREAD = 3000
# The queries of a chunk share their readings of cells, and their shortlists should stay in the cache.
_CHUNK_QUERIES = 1024
_CHUNK_ENTRIES = 1 << 18
# Of n rows, up to this many times √n are scanned exactly. That takes about as long as a search of their cells.
_FEW_PER_ROOT = 12


class ClusteredScan:
    """The search of cells as they stand."""

    def __init__(self, cells: Cells, metric: str, threads: int) -> None:
        self._cells = Pinned(cells)
        self._rows = len(cells.originals.matrix)
        self._metric = metric
        self._threads = threads
        self._spares: Spares[Scratch] = Spares()
        self._cells_per_probe = 1.0

    @cached_property
    def _exact(self) -> ExactScan:
        return ExactScan(self._cells.record.originals.matrix, self._metric, self._threads, keep=False)

    def among(self, ids: Array) -> "ClusteredScan | FewRows":
        """A search of only these rows, which rise and are not none. A probe then stands for a full cell's worth."""
        if len(ids) <= _FEW_PER_ROOT * math.sqrt(self._rows):
            return FewRows(self._exact.among(ids), self._cells.record.originals)
        subset = copy.copy(self)
        cells, used = with_rows_only(self._cells.record, ids, self._rows)
        subset._cells = Pinned(cells)
        subset._rows = len(ids)
        subset._cells_per_probe = (self._rows / len(cells.lists.centres)) / (len(ids) / used)
        subset._spares = Spares()
        return subset

    def search(self, queries: Vectors, k: int, probes: int) -> Array:
        """(queries, k) ids, nearest first, from about `probes` cells. With under k rows, all of them."""
        k = min(k, self._rows)
        answers = np.empty((len(queries), k), np.int64)
        search_all = self._search_chunk if len(queries) == 1 else self._search_in_chunks
        if search_all(read_only(queries), k, probes, answers):
            is_short = answers[:, -1] < 0
            answers[is_short] = self.search(queries[is_short], k, 4 * max(probes, math.ceil(k / ROWS_IN_CELL)))
        return answers

    def _probes(self, k: int, probes: int) -> int:
        return math.ceil(max(probes, math.ceil(k / ROWS_IN_CELL)) * self._cells_per_probe)

    def _depth(self, k: int, probes: int) -> int:
        """The rows to measure. The longer the scan, the more of them it pays to measure."""
        return min(self._rows, k + math.ceil(math.sqrt(k * probes)))

    def _new_scratch(self, purpose: tuple[int, int, int]) -> Scratch:
        queries, k, probes = purpose
        return new_scratch(self._cells.record, queries, k, self._probes(k, probes), self._depth(k, probes))

    def _search_chunk(self, queries: Vectors, k: int, probes: int, answers: Array) -> int:
        """Returns the number of short answers. Memory for a power of two of queries serves chunks of any like size."""
        purpose = 1 << (len(queries) - 1).bit_length(), k, probes
        scratch = self._spares.take(purpose, self._new_scratch)
        short = search(self._cells, scratch, queries, answers)
        self._spares.give_back(purpose, scratch)
        return short

    def _search_in_chunks(self, queries: Vectors, k: int, probes: int, answers: Array) -> int:
        cells = min(self._probes(k, probes), len(self._cells.record.lists.centres))
        entries = cells + self._depth(k, probes)
        threads = self._threads if len(queries) * entries > _WORTH_A_THREAD else 1
        most = max(1, min(_CHUNK_QUERIES, _CHUNK_ENTRIES // entries))
        shorts = []

        def search_chunk(chunk: slice) -> None:
            shorts.append(self._search_chunk(queries[chunk], k, probes, answers[chunk]))

        in_parallel(search_chunk, split_evenly(len(queries), threads, most), threads)
        return sum(shorts)
