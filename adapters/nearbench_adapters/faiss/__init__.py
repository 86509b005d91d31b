import re
from typing import Any

import faiss
import numpy as np

from nearbench import Count, Ids, InputError, Settings, Unsupported, Vectors, effort_ladder, far_from_zero, unit_rows
from nearbench_adapters.faiss.parts import check_fit, knobs_of, ranks_by, set_build_effort, skip_polysemous_training

METRICS = {
    "euclidean": faiss.METRIC_L2,
    "manhattan": faiss.METRIC_L1,
    "chebyshev": faiss.METRIC_Linf,
    "cosine": faiss.METRIC_INNER_PRODUCT,
    "inner_product": faiss.METRIC_INNER_PRODUCT,
}


class Faiss:
    """Any FAISS index, by its factory string."""

    variables = ("FAISS_OPT_LEVEL",)

    def __init__(self, factory: str = "Flat", ef_construction: Count | None = None) -> None:
        self.factory = factory
        self.ef_construction = ef_construction

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self.metric = metric
        self.threads = threads
        # Big batches are ranked by |x|² - 2xq in float32, which loses the order far from the origin.
        self.shift = far_from_zero(vectors, metric, spreads=8)
        vectors = self._prepared(vectors)
        self.index = self._empty_index(vectors.shape[1])
        check_fit(self.index, len(vectors))
        skip_polysemous_training(self.index)
        if self.ef_construction:
            set_build_effort(self.index, self.ef_construction)
        self.knobs = knobs_of(self.index)
        self.applied: tuple[int | None, ...] = ()
        callers_threads = self._use_threads(threads)
        try:
            self.index.train(vectors)
            if isinstance(self.index, faiss.IndexIDMap):
                self.index.add_with_ids(vectors, np.arange(len(vectors)))
            else:
                self.index.add(vectors)
        except RuntimeError as error:
            raise Unsupported(
                f"FAISS cannot make {self.factory!r} of {vectors.shape} vectors: {_reason(error)}"
            ) from None
        finally:
            self._use_threads(callers_threads)

    def _empty_index(self, columns: int) -> Any:
        # Unit rows rank the same by distance as by cosine, and some indexes know only distance.
        wanted = [METRICS[self.metric], faiss.METRIC_L2] if self.metric == "cosine" else [METRICS[self.metric]]
        reason = f"it would not rank by {self.metric}"
        for theirs in wanted:
            try:
                index = faiss.index_factory(columns, self.factory, theirs)
            except RuntimeError as error:
                reason = _reason(error)
                continue
            if ranks_by(index, theirs):
                return index
        kind = InputError if "could not parse" in reason else Unsupported
        raise kind(f"FAISS cannot make {self.factory!r} for {columns} columns and {self.metric}: {reason}")

    def search(
        self,
        queries: Vectors,
        k: int,
        *,
        nprobe: Count | None = None,
        ef_search: Count | None = None,
        k_factor: Count | None = None,
    ) -> Ids:
        if self.applied != (nprobe, ef_search, k_factor):
            self.applied = ()
            for name, value in (("nprobe", nprobe), ("ef_search", ef_search), ("k_factor", k_factor)):
                if name in self.knobs:
                    self.knobs[name].set(value)
                elif value is not None:
                    raise Unsupported(f"{name} does not apply to {self.factory!r}")
            self.applied = nprobe, ef_search, k_factor
        callers_threads = self._use_threads(self.threads)
        try:
            return self.index.search(self._prepared(queries), k)[1]
        finally:
            self._use_threads(callers_threads)

    @staticmethod
    def _use_threads(threads: int) -> int:
        """Returns the number before. It holds for all OpenMP work on the calling thread, so it is put back."""
        before = faiss.omp_get_max_threads()
        faiss.omp_set_num_threads(threads)
        return before

    def _prepared(self, rows: Vectors) -> Vectors:
        if self.metric == "cosine":
            return unit_rows(rows)
        return rows if self.shift is None else rows - self.shift.astype(rows.dtype)

    @staticmethod
    def propose(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        proposals: list[Settings] = [{"factory": "Flat"}]
        if rows >= 1000 and metric not in ("manhattan", "chebyshev"):
            lists = 2 ** int(rows.bit_length() / 2)
            probes = [n for n in (1, 2, 4, 8, 16, 32, 64, 128, 256) if n <= lists // 2]
            proposals.append({"factory": f"IVF{lists},Flat", "nprobe": probes[:-1] or probes})
            if dimensions >= 32 and dimensions % 4 == 0 and rows >= 10_000:
                reduce = "PCA128," if dimensions > 512 and metric != "inner_product" else ""
                # Four dimensions to a code scan twice as fast as two, and leave twice the rows to refine.
                for span in (2,) if reduce or dimensions < 128 else (4, 2):
                    factory = f"{reduce}IVF{lists},PQ{(128 if reduce else dimensions) // span}x4fs,Refine(SQ8)"
                    proposals.append({"factory": factory, "nprobe": probes, "k_factor": 2 * span})
        efforts = sorted({max(1, k // 3), *effort_ladder(rows, k)})
        return [*proposals, {"factory": "HNSW16", "ef_search": efforts}]


def _reason(error: RuntimeError) -> str:
    """Without the C++ signature and path that come before it."""
    return re.split(r"\.(?:cpp|h):\d+: (?:Error: )?", str(error))[-1].strip()
