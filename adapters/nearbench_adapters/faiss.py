import re

import faiss

from nearbench import Count, Ids, InputError, Settings, Unsupported, Vectors, effort_ladder, far_from_zero, unit_rows

METRICS = {
    "euclidean": faiss.METRIC_L2,
    "manhattan": faiss.METRIC_L1,
    "chebyshev": faiss.METRIC_Linf,
    "cosine": faiss.METRIC_INNER_PRODUCT,
    "inner_product": faiss.METRIC_INNER_PRODUCT,
}
# Our name for each search parameter: FAISS's name, the factory part that has it, and its default.
KNOBS = {
    "nprobe": ("nprobe", "IVF|IMI", 1),
    "ef_search": ("efSearch", "^(.*,)?HNSW", 16),
    "k_factor": ("k_factor_rf", "RFlat|Refine", 1),
}


class Faiss:
    """Any FAISS index, by its factory string."""

    variables = ("FAISS_OPT_LEVEL",)

    def __init__(self, factory: str = "Flat") -> None:
        self.factory = factory

    def build(self, vectors: Vectors, metric: str, threads: int) -> None:
        self._decline_misfits(len(vectors), metric)
        faiss.omp_set_num_threads(threads)
        self.metric = metric
        self.threads = threads
        self.applied: tuple[int | None, ...] = ()
        # Big batches are ranked by |x|² - 2xq in float32, which loses the order far from the origin.
        self.shift = far_from_zero(vectors, metric, spreads=8)
        # Polysemous training takes 20 times longer, and only serves a search mode that is never set.
        factory = re.sub(r"(?<![A-Z_])(PQ\d+(?:x\d+)?)(?=,|$)", r"\1np", self.factory)
        vectors = self._prepared(vectors)
        # Unit rows rank the same by distance as by cosine, and only distance survives centring.
        theirs = faiss.METRIC_L2 if "PCA" in factory else METRICS[metric]
        try:
            self.index = faiss.index_factory(vectors.shape[1], factory, theirs)
            self.index.train(vectors)
        except RuntimeError as error:
            reason = re.split(r"\.(?:cpp|h):\d+: (?:Error: )?", str(error))[-1].strip()
            kind = InputError if "could not parse" in reason else Unsupported
            raise kind(f"FAISS cannot make {self.factory!r} of {vectors.shape} vectors: {reason}") from None
        self.index.add(vectors)

    def search(
        self,
        queries: Vectors,
        k: int,
        *,
        nprobe: Count | None = None,
        ef_search: Count | None = None,
        k_factor: Count | None = None,
    ) -> Ids:
        faiss.omp_set_num_threads(self.threads)  # it holds for the calling thread only
        if self.applied != (values := (nprobe, ef_search, k_factor)):
            self.applied = ()
            for (name, (theirs, part, default)), value in zip(KNOBS.items(), values, strict=True):
                if re.search(part, self.factory):
                    faiss.ParameterSpace().set_index_parameter(self.index, theirs, value or default)
                elif value is not None:
                    raise Unsupported(f"{name} does not apply to {self.factory!r}")
            self.applied = values
        return self.index.search(self._prepared(queries), k)[1]

    def _prepared(self, rows: Vectors) -> Vectors:
        if self.metric == "cosine":
            return unit_rows(rows)
        return rows if self.shift is None else rows - self.shift.astype(rows.dtype)

    def _decline_misfits(self, rows: int, metric: str) -> None:
        lists = re.search(r"IVF(\d+)", self.factory)
        if lists and int(lists[1]) > rows:
            raise Unsupported(f"{lists[0]} needs at least {lists[1]} rows, and there are {rows}")
        # Other indexes accept these metrics and then rank by something else.
        if metric in ("manhattan", "chebyshev") and not re.fullmatch(r"Flat|HNSW\d*(,Flat)?", self.factory):
            raise Unsupported(f"with {metric}, FAISS is right only for Flat and HNSW")
        if metric == "inner_product" and "PCA" in self.factory:
            raise Unsupported("FAISS's PCA centres the rows, which changes inner products; use `pca`")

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
