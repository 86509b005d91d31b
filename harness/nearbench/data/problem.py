"""A dataset at one scaling and metric: the thing that indexes are measured on."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import IO

import numpy as np

from nearbench.base.arrays import Array, as_float32, row_blocks
from nearbench.base.cache import cache_folder
from nearbench.base.record import digest
from nearbench.data.dataset import Dataset, encode_labels
from nearbench.data.scaling import scaled
from nearbench.index.helpers import shift_for


class Source:
    """A loaded dataset with its queries in seeded order, so that any first few are a fair sample."""

    def __init__(self, data: Dataset, task: str | None, seed: int) -> None:
        self.data = data
        self.order = np.random.default_rng(seed).permutation(len(data.queries))
        self.content = digest(data.vectors, data.queries, self.order)
        self.targets: dict[str, Array] = {}
        if data.labels is not None and data.query_labels is not None:
            _, _, base, queries = encode_labels(data, task)
            assert queries is not None
            self.targets = {"targets": base, "query_targets": queries[self.order]}
        self.labelling = digest(*self.targets.values())


class Problem:
    def __init__(self, source: Source, scaling: str, metric: str) -> None:
        self.source, self.scaling, self.metric = source, scaling, metric
        self.key = digest(source.content, scaling, metric)
        self.truth_key = digest(self.key, source.labelling)
        self.rows, self.columns = source.data.vectors.shape
        self.query_count = len(source.order)

    @cached_property
    def arrays(self) -> tuple[Array, Array]:
        """(vectors, queries), scaled."""
        data = self.source.data
        return scaled(data.vectors, data.queries[self.source.order], self.scaling)

    def release(self) -> None:
        self.__dict__.pop("arrays", None)

    def float32_pieces(self) -> Iterator[bytes | memoryview]:
        """What a job's data file holds."""
        shift = shift_for(self.arrays[0], self.metric)
        for matrix in self.arrays:
            for block in row_blocks(matrix, 1 << 21):
                yield as_float32(matrix[block], shift, self.source.data.name).data

    @contextmanager
    def data_file(self) -> Iterator[IO[bytes]]:
        # A file with no name cannot be left behind, however the run ends.
        with tempfile.TemporaryFile(dir=cache_folder("scratch")) as file:
            file.writelines(self.float32_pieces())
            file.flush()
            yield file
