import copy
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import faiss
import numpy as np

from nearbench import (
    Array,
    Count,
    Ids,
    InputError,
    Settings,
    SharedSetting,
    Unsupported,
    Vectors,
    Where,
    effort_ladder,
    far_from_zero,
    list_count,
    probe_ladder,
    probes_by_depth,
    stow,
    unit_rows,
    unstow,
    with_and_without_rerank,
)
from nearbench_adapters.faiss.parts import (
    check_fit,
    clear_spare_codes,
    keeps_ids,
    knobs_of,
    ranks_by,
    scan_bits_of,
    set_build_effort,
    skip_polysemous_training,
)
from nearbench_adapters.faiss.recipe import recipe
from nearbench_adapters.faiss.selector import Selector

METRICS = {
    "euclidean": faiss.METRIC_L2,
    "manhattan": faiss.METRIC_L1,
    "chebyshev": faiss.METRIC_Linf,
    "cosine": faiss.METRIC_INNER_PRODUCT,
    "inner_product": faiss.METRIC_INNER_PRODUCT,
}


class Notes(NamedTuple):
    shift: Array | None
    ids: Array | None  # of each stored row, once a removal has renumbered them


class Faiss:
    """Any FAISS index, by its factory string. For hamming, Flat, HNSW32 and IVF64,Flat mean their binary kinds."""

    metrics = (*METRICS, "hamming")
    variables = ("FAISS_OPT_LEVEL",)

    ids: Ids | None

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
        self.scan_bits = scan_bits_of(self.index)
        check_fit(self.index, len(vectors))
        skip_polysemous_training(self.index)
        if self.ef_construction:
            set_build_effort(self.index, self.ef_construction)
        self._start_using(Notes(self.shift, None))
        with self._attempting(f"make {self.factory!r} of {vectors.shape} vectors"):
            self.index.train(vectors)
            self._add(np.arange(len(vectors)), vectors)

    @contextmanager
    def _attempting(self, work: str) -> Iterator[None]:
        """On the index's threads. If FAISS refuses, the work is declined with its reason."""
        callers_threads = self._use_threads(self.threads)
        try:
            yield
        except RuntimeError as error:
            raise Unsupported(f"FAISS cannot {work}: {_reason(error)}") from None
        finally:
            self._use_threads(callers_threads)

    def _add(self, ids: Ids, rows: Vectors) -> None:
        if keeps_ids(self.index):
            self.index.add_with_ids(rows, ids)
        else:
            self.index.add(rows)
        if self.ids is not None:
            self.ids = np.concatenate([self.ids, ids])

    def insert(self, ids: Ids, vectors: Vectors) -> None:
        with self._attempting(f"add to {self.factory!r}"):
            self._add(ids, self._prepared(vectors))

    def delete(self, ids: Ids) -> None:
        renumbers = not keeps_ids(self.index)
        stored = np.arange(self.index.ntotal) if self.ids is None else self.ids
        places = np.searchsorted(stored, ids) if renumbers else ids
        with self._attempting(f"remove from {self.factory!r}"):
            self.index.remove_ids(places)
        clear_spare_codes(self.index)
        if renumbers:
            self.ids = np.delete(stored, places)

    def client(self) -> "Faiss":
        """Its authors advise no OpenMP threads where each client has a thread of its own."""
        client = copy.copy(self)
        client.threads = 1
        return client

    def _empty_binary_index(self, bits: int) -> Any:
        factory = self.factory if self.factory.startswith(("B", "IDMap")) else f"B{self.factory.removesuffix(',Flat')}"
        try:
            return faiss.index_binary_factory(bits, factory)
        except RuntimeError:
            raise Unsupported(f"FAISS has no binary index {factory!r}; it has BFlat, BIVF, BHNSW and BHash") from None

    def _empty_index(self, columns: int) -> Any:
        if self.metric == "hamming":
            return self._empty_binary_index(8 * columns)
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
        if re.match("B(Flat|IVF|HNSW|Hash)", self.factory):
            raise Unsupported(f"{self.factory!r} is for bits; give it the metric hamming, or set binary = true")
        kind = InputError if "could not parse" in reason else Unsupported
        raise kind(f"FAISS cannot make {self.factory!r} for {columns} columns and {self.metric}: {reason}")

    def recipe(self) -> str:
        is_cosine = self.metric == "cosine"
        return recipe(self.index, self.factory, self.ef_construction, self.threads, is_cosine, self.shift is not None)

    def save(self, folder: Path) -> None:
        write = faiss.write_index_binary if self.metric == "hamming" else faiss.write_index
        # The file keeps the knobs as they stand, and they would become its defaults.
        with self.effort.at((None, None, None), self._turn_knobs):
            write(self.index, str(folder / "index.faiss"))
        stow(Notes(self.shift, self.ids), folder, "notes")

    def load(self, folder: Path, metric: str, threads: int) -> None:
        read = faiss.read_index_binary if metric == "hamming" else faiss.read_index
        self.index = read(str(folder / "index.faiss"))
        self.metric = metric
        self.threads = threads
        self._start_using(unstow(Notes, folder, "notes"))

    def _start_using(self, notes: Notes) -> None:
        self.shift = notes.shift
        self.ids = notes.ids
        self.knobs = knobs_of(self.index)
        self.effort = SharedSetting()
        self.takes_selector: bool | None = None

    def search(
        self,
        queries: Vectors,
        k: int,
        *,
        nprobe: Count | None = None,
        ef_search: Count | None = None,
        k_factor: Count | None = None,
    ) -> Ids:
        with self.effort.at((nprobe, ef_search, k_factor), self._turn_knobs):
            return self._search(queries, k, None)

    def prepare_filter(self, where: Where) -> Selector:
        if self.takes_selector is None:
            self.takes_selector = self.metric != "hamming" and Selector.is_heeded_by(self.index)
        if not self.takes_selector:
            raise Unsupported(f"{self.factory!r} takes no selector")
        return Selector(where.mask if self.ids is None else where.mask[self.ids])

    def search_where(
        self,
        queries: Vectors,
        k: int,
        where: Where,
        *,
        nprobe: Count | None = None,
        ef_search: Count | None = None,
        k_factor: Count | None = None,
    ) -> Ids:
        values = nprobe, ef_search, k_factor
        with self.effort.at(values, self._turn_knobs):
            return self._search(queries, k, where.form.parameters(self.index, values))

    def _turn_knobs(self, values: tuple[int | None, ...]) -> None:
        for name, value in zip(("nprobe", "ef_search", "k_factor"), values, strict=True):
            if name in self.knobs:
                self.knobs[name].set(value)
            elif value is not None:
                raise Unsupported(f"{name} does not apply to {self.factory!r}")

    def _search(self, queries: Vectors, k: int, parameters: Any) -> Ids:
        callers_threads = self._use_threads(self.threads)
        try:
            found = self.index.search(self._prepared(queries), k, params=parameters)[1]
        finally:
            self._use_threads(callers_threads)
        return found if self.ids is None else np.where(found >= 0, self.ids[found], -1)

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
        efforts = sorted({max(1, 2 * k // 5), *effort_ladder(rows, k)})
        if metric == "hamming":
            return _binary_proposals(rows, efforts)
        proposals: list[Settings] = [{"factory": "Flat"}]
        if rows >= 1000 and metric not in ("manhattan", "chebyshev"):
            lists = list_count(rows, 4)
            proposals += [{"factory": "SQ8"}, {"factory": f"IVF{lists},Flat", "nprobe": probe_ladder(lists)[:-1]}]
            if dimensions >= 32 and rows >= 10_000:
                proposals += _refined_proposals(rows, dimensions)
        return [*proposals, {"factory": "HNSW32", "ef_construction": 100, "ef_search": efforts}]

    @staticmethod
    def propose_compact(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        if rows < 1000:
            return []
        lists = list_count(rows, 1)
        probes = probe_ladder(lists)
        codes = f"IVF{lists},PQ{dimensions // math.gcd(dimensions, 2)}x4fs"
        return [
            {"factory": f"{codes},Refine(SQ8)", "nprobe": probes, "k_factor": 4},
            {"factory": "SQ8"},
            {"factory": [f"IVF{lists},SQ8", codes], "nprobe": probes},
            {"factory": "HNSW16,SQ8", "ef_construction": 100, "ef_search": effort_ladder(rows, k)},
        ]

    @staticmethod
    def propose_shrinking(rows: int, dimensions: int, metric: str, k: int) -> list[Settings]:
        return with_and_without_rerank([{"factory": factory} for factory in ("SQfp16", "SQ8", "SQ4")], k)


def _binary_proposals(rows: int, efforts: list[int]) -> list[Settings]:
    proposals: list[Settings] = [{"factory": "BFlat"}, {"factory": "BHNSW32", "ef_search": efforts}]
    if rows >= 1000:
        lists = list_count(rows, 4)
        proposals.append({"factory": f"BIVF{lists}", "nprobe": probe_ladder(lists)[:-1]})
    return proposals


def _refined_proposals(rows: int, dimensions: int) -> list[Settings]:
    """Fast scans of short codes, with the best rows scored again."""
    # Four dimensions to a code scan twice as fast as two, but are too coarse for short rows.
    span = math.gcd(dimensions, 4 if dimensions >= 128 else 2)
    lists = list_count(rows, 1)
    return [
        {"factory": f"IVF{lists},{codes},RFlat", "nprobe": probes, "k_factor": depth}
        for codes in (f"PQ{dimensions // span}x4fs", "RaBitQfs")
        for probes, depth in probes_by_depth(lists, (2, 4, 10, 20))
    ]


def _reason(error: RuntimeError) -> str:
    """Without the C++ signature and path that come before it."""
    return re.split(r"\.(?:cpp|h):\d+: (?:Error: )?", str(error))[-1].strip()
