"""The promises of `insert` and `delete`. An adapter may decline either, and is then built again."""

from contextlib import suppress

import numpy as np

from nearbench.base.arrays import Array, counted
from nearbench.base.errors import Unsupported
from nearbench.base.metrics import plain_distances
from nearbench.index.conformance.subject import K, Subject, expect
from nearbench.index.facade import CheckedIndex

_FIRST = 800


def _recall(subject: Subject, index: CheckedIndex, metric: str, ids: Array, rows: Array, among: Array) -> float:
    """Of the true neighbours whose id is `among` those given. `rows` are the vectors of the live `ids`."""
    true = ids[plain_distances(rows, subject.queries, metric).argsort()[:, :K]]
    found = np.asarray(index.searcher()(subject.queries, K))
    return float((true[:, :, None] == found[:, None, :]).any(axis=2)[np.isin(true, among)].mean())


def _expect_like(recall: float, usual: float, what: str) -> None:
    expect(recall >= 0.7 * usual - 0.05, f"recall near the build's {usual:.2f} for {what}", f"{recall:.2f}")


def _insert(index: CheckedIndex, first_id: int, vectors: Array) -> None:
    """One row, and then the rest."""
    index.insert([first_id], vectors[:1])
    index.insert(range(first_id + 1, first_id + len(vectors)), vectors[1:])


def _inserted_rows(subject: Subject) -> None:
    vectors = subject.vectors
    ids = np.arange(len(vectors))
    for metric, index in subject.by_metric(_FIRST):
        usual = _recall(subject, index, metric, ids[:_FIRST], vectors[:_FIRST], ids)
        with suppress(Unsupported):
            _insert(index, _FIRST, vectors[_FIRST:])
            for what, among in (("inserted rows", ids[_FIRST:]), ("the first rows after an insert", ids[:_FIRST])):
                _expect_like(_recall(subject, index, metric, ids, vectors, among), usual, f"{what} under {metric}")


def _expect_only(subject: Subject, index: CheckedIndex, live: Array, when: str) -> None:
    for queries in (subject.vectors[:_FIRST], subject.vectors[:1]):
        found = np.asarray(index.searcher()(queries, K))
        dead = found[(found != -1) & ~np.isin(found, live)]
        expect(not len(dead), f"no deleted id {when}", dead[:3].tolist())
        repeats = found[(found >= 0) & ~counted(found)]
        expect(not len(repeats), f"each id at most once in an answer {when}", f"repeats of {repeats[:3].tolist()}")


def _deleted_rows(subject: Subject) -> None:
    vectors = subject.vectors
    ids = np.arange(len(vectors))
    gone = np.random.default_rng(0).permutation(np.arange(1, _FIRST))[: _FIRST // 3]
    kept = np.setdiff1d(ids[1:_FIRST], gone)
    for metric, index in subject.by_metric(_FIRST):
        usual = _recall(subject, index, metric, ids[:_FIRST], vectors[:_FIRST], ids)
        with suppress(Unsupported):
            index.delete([0])
            index.delete(gone)
            _expect_only(subject, index, kept, f"under {metric}")
            recall = _recall(subject, index, metric, kept, vectors[kept], kept)
            _expect_like(recall, usual, f"the rows that are left after a delete, under {metric}")
            _insert(index, _FIRST, vectors[_FIRST:])
            live = np.concatenate([kept, ids[_FIRST:]])
            _expect_only(subject, index, live, f"after a later insert, under {metric}")
            recall = _recall(subject, index, metric, live, vectors[live], ids[_FIRST:])
            _expect_like(recall, usual, f"rows that were inserted after a delete, under {metric}")


PROMISES = (_inserted_rows, _deleted_rows)
