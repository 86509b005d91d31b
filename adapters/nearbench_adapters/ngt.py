import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Literal, NamedTuple

import ngtpy
import numpy as np
from threadpoolctl import ThreadpoolController

from nearbench import (
    Count,
    Ids,
    ScratchFolder,
    Settings,
    SharedSetting,
    Unsupported,
    Vectors,
    check_expected,
    padded,
    stow,
    unit_rows,
    unstow,
)

METRICS = {"euclidean": "L2", "manhattan": "L1", "cosine": "L2", "inner_product": "Inner Product"}
POOLS = ThreadpoolController()


class Notes(NamedTuple):
    will_change: bool
    ours: Ids
    theirs: Ids


class Ngt:
    """NGT's graphs: `anng`, or `onng`, which is made from it with fewer and better edges."""

    metrics = tuple(METRICS)

    def __init__(self, graph: Literal["anng", "onng"] = "anng", edges: Count = 10) -> None:
        self.graph = graph
        self.edges = edges
        self.will_change = False
        self.open = ExitStack()

    def expect_updates(self, most_rows: int) -> None:
        # Removing a row needs edges that run both ways, and an ONNG's do not.
        self.will_change = self.graph == "anng"

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self._start(metric, threads)
        with POOLS.limit(limits=threads):
            path = f"{self.scratch.path}/anng"
            ngtpy.create(path, vectors.shape[1], self.edges, distance_type=METRICS[metric])
            index = ngtpy.Index(path, log_disabled=True)
            index.batch_insert(self._prepared(vectors), num_threads=threads)
            index.save()
            index.close()
            if self.graph == "onng":
                optimizer = ngtpy.Optimizer(num_of_outgoings=10, num_of_incomings=self.edges, log_disabled=True)
                optimizer.set_processing_modes(True, False, False, False)
                optimizer.execute(path, self.path)
                shutil.rmtree(path)
        numbers = np.arange(len(vectors) if self.will_change else 0)
        self._read(numbers, numbers)

    def _start(self, metric: str, threads: int) -> None:
        self.normalises = metric == "cosine"
        self.threads = threads
        self.margin = SharedSetting()
        # The files are kept for `save`: NGT writes only to the folder that it read, and not at all if read-only.
        self.scratch = self.open.enter_context(ScratchFolder())
        self.path = f"{self.scratch.path}/{self.graph}"

    def _read(self, ours: Ids, theirs: Ids) -> None:
        with POOLS.limit(limits=self.threads):
            # Read-only, it keeps its edges in a form that is quicker to search.
            self.index = ngtpy.Index(self.path, read_only=not self.will_change, log_disabled=True)
        # NGT gives a removed row's number to a later one.
        self.theirs = dict(zip(ours.tolist(), theirs.tolist(), strict=True))
        self.ours = {their: our for our, their in self.theirs.items()}

    def save(self, folder: Path) -> None:
        if self.will_change:
            self.index.save()
        shutil.make_archive(str(folder / "graph"), "tar", self.path)
        ours = np.fromiter(self.theirs.keys(), np.int64)
        theirs = np.fromiter(self.theirs.values(), np.int64)
        stow(Notes(self.will_change, ours, theirs), folder, "notes")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        self.will_change, ours, theirs = unstow(Notes, folder, "notes")
        self._start(metric, threads)
        shutil.unpack_archive(folder / "graph.tar", self.path, filter="data")
        self._read(ours, theirs)

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        self._check_changeable()
        for number, row in zip(ids.tolist(), self._prepared(vectors), strict=True):
            self.theirs[number] = self.index.insert(row)
            self.ours[self.theirs[number]] = number
        with POOLS.limit(limits=self.threads):
            self.index.build_index(self.threads)

    def delete(self, ids: Ids) -> None:
        self._check_changeable()
        for number in ids.tolist():
            self.index.remove(self.theirs.pop(number))

    def _check_changeable(self) -> None:
        if self.graph == "onng":
            raise Unsupported("an ONNG is made from a finished graph, and cannot change")
        check_expected(self.will_change, "NGT")

    def _prepared(self, rows: Vectors) -> Vectors:
        return unit_rows(rows) if self.normalises else rows

    def search(self, queries: Vectors, k: int, *, epsilon: float = 0.1) -> Ids:
        found = self._search(self._prepared(queries), k, epsilon)
        if not self.will_change:
            return found
        return np.array([self.ours.get(number, -1) for number in found.ravel().tolist()]).reshape(found.shape)

    def _set_margin(self, epsilon: float) -> None:
        self.index.set(epsilon=epsilon)

    def _search(self, queries: Vectors, k: int, epsilon: float) -> Ids:
        if len(queries) == 1:
            return padded([self.index.search(queries[0], k, epsilon, with_distance=False)], k)
        results = ngtpy.BatchResults()
        with self.margin.at(epsilon, self._set_margin), POOLS.limit(limits=self.threads):
            self.index.batch_search(queries, results, k, with_distance=False)
        ends = results.get_index()
        if ends[-1] == len(queries) * k:
            return results.get_ids()
        return padded(np.split(results.get_indexed_ids(), ends[1:-1]), k)

    def close(self) -> None:
        self.open.close()

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        epsilons = [-0.05, 0.0, 0.02, 0.04, 0.06, 0.1, 0.13, 0.2, 0.3]
        return [
            {"graph": "anng", "edges": 10, "epsilon": epsilons},
            {"graph": "onng", "edges": 40, "epsilon": epsilons},
        ]
