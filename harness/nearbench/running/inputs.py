"""The file of named arrays that the jobs of one problem map."""

import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.cache import cache_folder
from nearbench.base.hashing import digest
from nearbench.base.kinds import as_arrays, as_given
from nearbench.data.problem import Problem
from nearbench.index.columns import is_column_input
from nearbench.worker.job import QUERIES, VECTORS, ArrayRef
from nearbench.workloads.workload import Workload

_CACHE_LINE = 64


def _key_of(arrays: dict[str, Array]) -> str:
    return digest(list(arrays), *(array[None] for array in arrays.values())) if arrays else ""


class Inputs:
    """The problem's rows and queries as indexes get them, and then the arrays of each of its workloads."""

    def __init__(self, problem: Problem, workloads: list[Workload]) -> None:
        self.problem = problem
        self._extras: dict[str, Array] = {}
        self.workload_keys: dict[Workload, str] = {}  # a hash of each one's arrays, or empty if it has none
        for workload in workloads:
            arrays = workload.inputs(problem)
            self._extras |= arrays
            self.workload_keys[workload] = _key_of(arrays)
        self.columns_key = _key_of({name: array for name, array in self._extras.items() if is_column_input(name)})
        self.key = digest(problem.key, list(self.workload_keys.values()))
        self.places: dict[str, ArrayRef] = {}
        self._end = 0
        if problem.kind == "dense":
            self._place(VECTORS, np.dtype(np.float32), (problem.rows, problem.columns))
            self._place(QUERIES, np.dtype(np.float32), (problem.query_count, problem.columns))
        else:
            for name, rows in ((VECTORS, problem.vectors), (QUERIES, problem.queries)):
                self._extras |= as_arrays(as_given(rows, problem.name), name)
        for name, array in self._extras.items():
            self._place(name, array.dtype, array.shape)

    def identity_of(self, workload: Workload) -> list[Any]:
        """All that decides what it asks of this problem, for a hash."""
        identity = [workload.kind, workload.params]
        return [*identity, self.workload_keys[workload]] if self.workload_keys[workload] else identity

    def _place(self, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> None:
        offset = self._end + -self._end % _CACHE_LINE
        self.places[name] = ArrayRef(offset, dtype.str, shape)
        self._end = offset + math.prod(shape) * dtype.itemsize

    def pieces(self) -> Iterator[bytes | memoryview]:
        """The file's content, a few megabytes at a time."""
        blocks = {name: iter([array]) for name, array in self._extras.items()}
        if self.problem.kind == "dense":
            blocks[VECTORS], blocks[QUERIES] = self.problem.float32_blocks()
        written = 0
        for name, place in self.places.items():
            yield bytes(place.offset - written)
            written = place.offset
            for block in blocks[name]:
                yield np.ascontiguousarray(block).reshape(-1).view(np.uint8).data
                written += block.nbytes

    @contextmanager
    def file(self) -> Iterator[IO[bytes]]:
        # A file with no name cannot be left behind, however the run ends.
        with tempfile.TemporaryFile(dir=cache_folder("scratch")) as file:
            file.writelines(self.pieces())
            file.flush()
            yield file
