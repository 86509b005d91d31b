"""The promises of `build` and `search`."""

import tempfile
import time
from contextlib import suppress

import numpy as np
from threadpoolctl import threadpool_limits

from nearbench.base.arrays import counted, read_only
from nearbench.base.errors import Unsupported
from nearbench.base.metrics import DENSE_METRICS, plain_distances
from nearbench.index.conformance.subject import K, Subject, expect


def _shape(subject: Subject) -> None:
    for ids, count, k in subject.answers():
        expect(ids.shape == (count, k), f"ids of shape {(count, k)}", ids.shape)


def _integer_ids(subject: Subject) -> None:
    for ids, _, _ in subject.answers():
        expect(ids.dtype.kind in "iu", "ids of an integer type", ids.dtype)


def _id_range(subject: Subject) -> None:
    last = len(subject.vectors) - 1
    for ids, _, _ in subject.answers():
        expect(
            ids.min() >= -1 and ids.max() <= last,
            f"ids in the range -1 to {last}",
            f"{ids.min()} to {ids.max()}",
        )


def _nearest_first(subject: Subject) -> None:
    for metric, index in subject.by_metric():
        ids = index.search(subject.queries, K)
        every = plain_distances(subject.vectors, subject.queries, metric)
        distances = np.where(ids >= 0, np.take_along_axis(every, ids, axis=1), np.nan)
        # Storage in 8 or 16 bits may swap rows that are almost equally near.
        swapped = (np.diff(distances, axis=1) < -0.05 * every.std(axis=1, keepdims=True)).any(axis=1)
        expect(not swapped.any(), f"rising {metric} distances", distances[swapped.argmax()].round(2).tolist())


def _no_repeats(subject: Subject) -> None:
    for ids, _, k in subject.answers():
        repeats = ids[(ids >= 0) & ~counted(ids)]
        expect(
            not len(repeats),
            f"each id at most once in an answer at k = {k}",
            f"repeats of {repeats[:3].tolist()}",
        )


def _padding(subject: Subject) -> None:
    for ids, _, k in subject.answers():
        for row in ids:
            found = int((row != -1).sum())
            expect(
                (row[found:] == -1).all(),
                f"-1 only after the last neighbour at k = {k}",
                f"-1 in place {np.argmax(row == -1)} of {found} found",
            )
            expect(
                found < 2 or row[found - 1] != row[found - 2],
                "a short answer padded with -1",
                f"padding with {row[found - 1]}",
            )


def _metrics(subject: Subject) -> None:
    ranks = {
        metric: plain_distances(subject.vectors, subject.queries, metric).argsort().argsort()
        for metric in DENSE_METRICS
    }
    for metric, index in subject.by_metric():
        ids = index.search(subject.queries, K)
        recalls = {
            name: ((np.take_along_axis(rank, ids, axis=1) < K) & (ids >= 0)).mean() for name, rank in ranks.items()
        }
        best = max(recalls, key=lambda name: recalls[name])
        got = f"recall {recalls[metric]:.2f} by {metric}"
        if best != metric:
            got += f" and {recalls[best]:.2f} by {best}"
        expect(recalls[metric] >= max(recalls[best] - 0.05, 0.04), f"neighbours by {metric}", got)


def _input_unchanged(subject: Subject) -> None:
    for metric, _ in subject.by_metric():
        vectors = subject.vectors.copy()
        queries = subject.queries.copy()
        subject.built(vectors, metric).searcher()(queries, K)
        for name, given, original in (
            ("vectors", vectors, subject.vectors),
            ("queries", queries, subject.queries),
        ):
            expect(
                np.array_equal(given, original),
                f"the {name} as they were given",
                f"changed values under {metric}",
            )


def _read_only_input(subject: Subject) -> None:
    file = subject.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    np.concatenate([subject.vectors, subject.queries]).tofile(file)
    mapped = np.asarray(np.memmap(file, np.float32, "r")).reshape(-1, subject.vectors.shape[1])
    for metric in subject.dense_metrics:
        try:
            subject.built(mapped[: len(subject.vectors)], metric).searcher()(mapped[len(subject.vectors) :], K)
        except Unsupported:
            continue
        except (ValueError, TypeError) as error:
            expect(False, f"a read-only memory map to work under {metric}", f"{type(error).__name__}: {error}")


def _single_equals_batch(subject: Subject) -> None:
    index = subject.any_built()[1]
    for query, together in zip(subject.queries, index.search(subject.queries, K).copy(), strict=True):
        alone = index.search(query[None], K)[0]
        expect(np.array_equal(alone, together), f"{together.tolist()} as in the batch", f"{alone.tolist()} alone")


def _params_do_not_stick(subject: Subject) -> None:
    index = subject.any_built()[1]
    usual = index.search(subject.queries, K).copy()
    for params in subject.unusual_params():
        for name, value in params.items():
            with suppress(Exception):  # a value that this parameter does not take
                index.search(subject.queries, K, **{name: value})
            changed = int((index.search(subject.queries, K) != usual).any(axis=1).sum())
            expect(
                not changed,
                f"the default answers again after a call with {name}={value}",
                f"{changed} others",
            )


def _await_idle_threads() -> None:
    """New BLAS threads spin for a while, and setting their limit may start them."""
    for _ in range(20):
        cpu = time.process_time()
        time.sleep(0.05)
        if time.process_time() - cpu < 0.005:
            return


def _threads(subject: Subject) -> None:
    metric = subject.any_built()[0]
    vectors = read_only(np.random.default_rng(1).standard_normal((6000, 32), np.float32))
    # As in a run, BLAS and OpenMP are limited from outside. What the adapter starts is its own affair.
    with threadpool_limits(1):
        index = subject.built(vectors, metric)
        _await_idle_threads()
        steps = {
            "build": lambda: subject.built(vectors, metric).close(),
            "search": lambda: index.search(vectors[:300], K),
        }
        for name, step in steps.items():
            cpu = time.process_time()
            began = time.perf_counter()
            while time.perf_counter() < began + 0.25:
                step()
            cores = (time.process_time() - cpu) / (time.perf_counter() - began)
            expect(cores < 1.25, f"one core in {name} with threads = 1", f"{cores:.1f} cores")


PROMISES = (
    _shape,
    _integer_ids,
    _id_range,
    _nearest_first,
    _no_repeats,
    _padding,
    _metrics,
    _input_unchanged,
    _read_only_input,
    _single_equals_batch,
    _params_do_not_stick,
    _threads,
)
