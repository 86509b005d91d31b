"""A dataset at one scaling and metric: the thing that indexes are measured on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nearbench.base.arrays import Array, Vectors, as_float32, row_blocks
from nearbench.base.errors import InputError
from nearbench.base.hashing import digest
from nearbench.base.kinds import as_kind, kind_of, pack_bits
from nearbench.data.copies import find_copies
from nearbench.data.dataset import Dataset, Judgements, encode_labels, rows_of
from nearbench.data.naming import Names, SourceIds
from nearbench.data.scaling import scaled
from nearbench.index.helpers import shift_for

_MOST_NARROWING = 1.05


@dataclass(frozen=True)
class Targets:
    """Classes as whole numbers from 0, or a quantity as floats."""

    of_rows: Array
    of_queries: Array

    @property
    def are_classes(self) -> bool:
        return self.of_rows.dtype.kind != "f"


class Source:
    """A loaded dataset with its queries in seeded order, so that any first few are a fair sample.

    Where many copies were held out together, only one of each is asked, unless `every_query` is set: the
    others would narrow the intervals and tell nothing new.
    """

    def __init__(self, data: Dataset, task: str | None, seed: int, every_query: bool = False) -> None:
        self.data = data
        self.seed = seed
        self.order = np.random.default_rng(seed).permutation(data.queries.shape[0])
        if data.holds_out_copies and not every_query:
            copies = find_copies(data.queries)
            if copies.narrowing > _MOST_NARROWING:
                self.order = copies.firsts(self.order)
        self.content = digest(data.vectors, data.queries, self.order)
        self.targets: Targets | None = None
        self.labelling = ""
        if data.labels is not None and data.query_labels is not None:
            encoded = encode_labels(data, task)
            assert encoded.query_targets is not None
            self.targets = Targets(encoded.targets, encoded.query_targets[self.order])
            self.labelling = digest(self.targets.of_rows, self.targets.of_queries)
        self.judgements = self._judgements()
        if self.judgements:
            self.labelling = digest(self.labelling, *(array[None] for array in vars(self.judgements).values()))

    @cached_property
    def names(self) -> Names:
        data = self.data
        queries = SourceIds.of(data.query_attributes, data.query_row_ids, data.id_column)
        return Names(SourceIds.of(data.attributes, data.row_ids, data.id_column), queries.take(self.order))

    def _judgements(self) -> Judgements | None:
        """With the queries numbered in their new order."""
        given = self.data.judgements
        if not given:
            return None
        places = np.full(self.data.queries.shape[0], -1)
        places[self.order] = np.arange(len(self.order))
        return replace(given, queries=places[given.queries])


def rows_for(data: Dataset, rows: Array, metric: str) -> Array:
    """Some of the dataset's rows, as the kind that `metric` searches."""
    kind = kind_of(rows, metric)
    if kind == "bits":
        return rows if data.bits else pack_bits(rows, "it")
    unpacked = np.unpackbits(rows, axis=1, count=data.bits) if data.bits else rows
    return unpacked if kind == "dense" else as_kind(unpacked, metric, "it")


class Problem:
    def __init__(self, source: Source, scaling: str, metric: str) -> None:
        self.source = source
        self.name = source.data.name
        self.scaling = scaling
        self.metric = metric
        self.key = digest(source.content, scaling, metric)
        self.rows, self.columns = source.data.vectors.shape
        self.columns = source.data.bits or self.columns
        self.query_count = len(source.order)
        self.kind = kind_of(source.data.vectors, metric)
        if self.kind != "dense" and scaling != "none":
            raise InputError(f"scaling is for dense rows, and {metric} searches {self.kind_in_words} here")

    @property
    def kind_in_words(self) -> str:
        return "bits" if self.kind == "bits" else f"{self.kind} rows"

    @cached_property
    def is_as_given(self) -> bool:
        """Whether indexes get the source's own dense values, but for rounding to float32."""
        data = self.source.data
        is_plain = self.kind == "dense" and self.scaling == "none" and not data.bits
        return is_plain and shift_for(data.vectors, self.metric) is None

    @cached_property
    def _scaled(self) -> tuple[Array, Array]:
        data = self.source.data
        queries = rows_for(data, data.queries[self.source.order], self.metric)
        return scaled(rows_for(data, data.vectors, self.metric), queries, self.scaling)

    @property
    def vectors(self) -> Array:
        return self._scaled[0]

    @property
    def queries(self) -> Array:
        return self._scaled[1]

    def sample(self, rows: Array, queries: int) -> Problem:
        """Of these rows and the first queries, with what filters may test."""
        data = self.source.data
        asked = self.source.order[:queries]
        part = replace(data, vectors=data.vectors[rows], queries=data.queries[asked], holds_out_copies=False)
        part.attributes = rows_of(data.attributes, rows)
        part.query_attributes = rows_of(data.query_attributes, asked)
        part.labels = None if data.labels is None else data.labels[rows]
        part.query_labels = None if data.query_labels is None else data.query_labels[asked]
        part.query_filters = data.query_filters and [data.query_filters[query] for query in asked]
        part.neighbors = part.judgements = None
        return Problem(Source(part, None, self.source.seed), self.scaling, self.metric)

    def release(self) -> None:
        """Free the scaled copy. It is made again if it is needed."""
        self.__dict__.pop("_scaled", None)

    def float32_blocks(self) -> tuple[Iterator[Vectors], Iterator[Vectors]]:
        """The vectors and the queries as indexes get them."""
        shift = shift_for(self.vectors, self.metric)

        def blocks(matrix: Array) -> Iterator[Vectors]:
            for block in row_blocks(matrix, 1 << 21):
                yield as_float32(matrix[block], shift, self.name)

        return blocks(self.vectors), blocks(self.queries)
