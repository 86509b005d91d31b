"""An exact kd-tree: the fastest index in a few dimensions, and slower than a scan in many."""

from pathlib import Path

import numpy as np

from nearbench import Array, Count, Ids, Settings, Vectors, in_parallel, kernels, split_evenly, stow, unstow
from nearbench_adapters.kdtree.build import Tree, build_tree
from nearbench_adapters.kdtree.search import Homes, find_homes, new_scratch, search_tree


def _by_leaf(tree: Tree, homes: Homes) -> Array:
    """In 16 bits, which NumPy sorts in linear time. Leaves that share a number lie side by side."""
    places = tree.nodes["start"][homes.leaves] >> max(0, len(tree.blocks).bit_length() - 16)
    return places.astype(np.uint16).argsort(kind="stable")


class KDTree:
    """Exact kd-tree, compiled with numba."""

    metrics = ("euclidean", "manhattan", "chebyshev")
    exact = True

    def __init__(self, leaf_size: Count = 256) -> None:
        self.leaf_size = leaf_size

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self.tree = build_tree(vectors, self.leaf_size, threads)
        self.metric = kernels.METRICS[metric].kernel
        self.threads = threads

    def save(self, folder: Path) -> None:
        stow(self.tree, folder, "tree")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        self.tree = unstow(Tree, folder, "tree")
        self.metric = kernels.METRICS[metric].kernel
        self.threads = threads

    def search(self, queries: Vectors, k: int) -> Ids:
        count, columns = queries.shape
        ids = np.empty((count, k), np.int64)
        homes = Homes(np.empty(count, np.int64), np.empty(count))

        def find_chunk(chunk: slice) -> None:
            find_homes(self.tree, queries[chunk], Homes(homes.leaves[chunk], homes.margins[chunk]))

        in_parallel(find_chunk, split_evenly(count, self.threads, 50_000, 4096), self.threads)
        # Queries of one leaf, taken together, find their neighbours' leaves in the cache.
        order = _by_leaf(self.tree, homes) if count > 1 else np.arange(count)

        def search_chunk(chunk: slice) -> None:
            search_tree(self.metric, self.tree, queries, homes, order[chunk], new_scratch(self.tree, columns, k), ids)

        # The rows that a query reads grow about twofold with each column.
        work = count * columns * min(self.tree.ids.size, (k + 100) * 2 ** min(columns // 2, 30))
        threads = self.threads if work > 500_000 else 1
        in_parallel(search_chunk, split_evenly(count, threads, max(16, 8192 >> min(columns // 3, 9))), threads)
        return ids

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{}] if dimensions <= 32 else []
