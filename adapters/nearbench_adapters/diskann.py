import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nearbench import (
    Count,
    Ids,
    ScratchFolder,
    Settings,
    Unsupported,
    Vectors,
    check_expected,
    counted,
    effort_ladder,
    stow,
    unit_rows,
    unstow,
)

MOST_COUNTED = 4096
UNUSED_ID = 2**32 - 2  # the largest that it takes


class Notes(NamedTuple):
    most_rows: int
    reachable: int


class Diskann:
    """Microsoft's DiskANN: its Vamana graph, in memory."""

    metrics = ("euclidean", "cosine")
    # It needs NumPy 1.25, and has no wheel for a later Python.
    requires = ("diskannpy==0.7.0", "python==3.11")

    def __init__(self, degree: Count = 64, build_complexity: Count = 100, alpha: float = 1.2) -> None:
        self.degree = degree
        self.complexity = max(build_complexity, degree)
        self.alpha = alpha
        self.most_rows = 0  # of an index that will change
        self.reachable = 0  # rows, in one that will not
        self.open = ExitStack()

    def expect_updates(self, most_rows: int) -> None:
        self.most_rows = most_rows

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        import diskannpy

        if len(vectors) < 2:
            raise Unsupported("DiskANN needs at least 2 rows")
        self.normalises = metric == "cosine"
        self.threads = threads
        if self.most_rows:
            self.most_rows = max(self.most_rows, len(vectors))
            shape = np.float32, vectors.shape[1], self.most_rows
            self.index = diskannpy.DynamicMemoryIndex(
                "l2",
                *shape,
                self.complexity,
                self.degree,
                alpha=self.alpha,
                num_threads=threads,
                search_threads=threads,
            )
            self.insert(np.arange(len(vectors)), vectors)
            return
        # A static index cannot write itself, so its files are kept for `save`.
        self.scratch = self.open.enter_context(ScratchFolder())
        rows = self._prepared(vectors)
        diskannpy.build_memory_index(rows, "l2", self.scratch.path, self.complexity, self.degree, threads, self.alpha)
        self.index = diskannpy.StaticMemoryIndex(self.scratch.path, threads, self.complexity)
        self.reachable = self._reachable(rows)

    def save(self, folder: Path) -> None:
        if self.most_rows:
            # Inserts leave gaps, but it closes them only if a deletion was tried. Else it would save the wrong rows.
            self.index.mark_deleted(UNUSED_ID)
            self.index.consolidate_delete()
            self.index.save(str(folder))
        else:
            shutil.make_archive(str(folder / "static"), "tar", self.scratch.path)
        stow(Notes(self.most_rows, self.reachable), folder, "notes")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        import diskannpy

        self.normalises = metric == "cosine"
        self.threads = threads
        self.most_rows, self.reachable = unstow(Notes, folder, "notes")
        if self.most_rows:
            self.index = diskannpy.DynamicMemoryIndex.from_file(
                str(folder),
                self.most_rows,
                self.complexity,
                self.degree,
                alpha=self.alpha,
                num_threads=threads,
                search_threads=threads,
            )
            return
        self.scratch = self.open.enter_context(ScratchFolder())
        shutil.unpack_archive(folder / "static.tar", self.scratch.path, filter="data")
        self.index = diskannpy.StaticMemoryIndex(self.scratch.path, threads, self.complexity)

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        """Its own ids start at 1."""
        check_expected(self.most_rows > 0, "DiskANN")
        self.index.batch_insert(self._prepared(vectors), (ids + 1).astype(np.uint32), self.threads)

    def delete(self, ids: Ids) -> None:
        check_expected(self.most_rows > 0, "DiskANN")
        for number in ids.tolist():
            self.index.mark_deleted(number + 1)
        self.index.consolidate_delete()

    def _reachable(self, rows: Vectors) -> int:
        """Among many copies, a search can reach only some rows. DiskANN leaves garbage in the rest of an answer."""
        asked = min(len(rows), MOST_COUNTED)
        ids, distances = self.index.search(rows[0], asked, asked)
        true = np.square(rows[ids % len(rows)] - rows[0]).sum(axis=1)
        is_real = (ids < len(rows)) & np.isclose(distances, true, rtol=1e-3) & counted(ids[None].astype(np.int64))[0]
        return len(rows) if is_real.all() else int(is_real.argmin())

    def _prepared(self, rows: Vectors) -> Vectors:
        return unit_rows(rows) if self.normalises else rows

    def search(self, queries: Vectors, k: int, *, complexity: Count = 64) -> Ids:
        threads = min(self.threads, len(queries))
        # A dynamic index's starting point is no row, but can take a place in the list and leave garbage in an answer.
        least = k + 1 if self.most_rows else k
        ids = self.index.batch_search(self._prepared(queries), k, max(complexity, least), threads)[0].astype(np.int64)
        if self.most_rows:
            return ids - 1
        ids[:, self.reachable :] = -1
        return ids

    def close(self) -> None:
        self.open.close()

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"degree": [16, 32], "complexity": effort_ladder(rows, k)}]
