from typing import Literal

import numpy as np
import svs

from nearbench import Array, Count, Ids, Settings, Vectors, check_fits_half, counted, effort_ladder, unit_rows

METRICS = {"euclidean": svs.DistanceType.L2, "cosine": svs.DistanceType.MIP, "inner_product": svs.DistanceType.MIP}


def _is_padding(ids: Ids, distances: Array) -> Array:
    """A short answer ends in id 0 at distance 0. Row 0 can truly be at that distance, but only once, and first."""
    is_blank = (ids == 0) & (distances == 0)
    is_trailing = np.logical_and.accumulate(is_blank[:, ::-1], axis=1)[:, ::-1]
    return is_trailing & ~(counted(ids) & (np.abs(distances).cumsum(axis=1) == 0))


class Svs:
    """Intel's Scalable Vector Search: a Vamana graph. LVQ and LeanVec are left out, for they need an Intel CPU."""

    metrics = tuple(METRICS)

    def __init__(self, dtype: Literal["f32", "f16"] = "f32", degree: Count = 32, build_window: Count = 200) -> None:
        self.dtype = dtype
        self.parameters = svs.VamanaBuildParameters(graph_max_degree=degree, window_size=build_window)

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        rows = unit_rows(vectors) if metric == "cosine" else vectors
        if self.dtype == "f16":
            check_fits_half(rows)
            rows = rows.astype(np.float16)
        self.index = svs.Vamana.build(self.parameters, rows, METRICS[metric], num_threads=threads)

    def search(self, queries: Vectors, k: int, *, window: Count = 64) -> Ids:
        self.index.search_window_size = max(window, k)
        ids, distances = self.index.search(queries, k)
        ids = ids.astype(np.int64)
        return ids if ids[:, -1].all() else np.where(_is_padding(ids, distances), -1, ids)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return [{"dtype": "f16", "degree": [12, 32, 64], "window": effort_ladder(rows, k)}]
