"""What a FAISS index takes and does, asked of the index itself. Its factory string does not tell."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import faiss
import numpy as np

from nearbench import Unsupported

# These subtract the mean, which changes inner products.
_CENTRING = (faiss.PCAMatrix, faiss.CenteringTransform, faiss.ITQTransform)
# Other indexes accept manhattan and chebyshev, and then rank by something else.
_TAKE_ANY_METRIC = (faiss.IndexFlat, faiss.IndexHNSW, faiss.IndexIDMap)


def named_parts(index: Any, with_quantizers: bool = True, name: str = "index") -> Iterator[tuple[str, Any]]:
    """The index and those inside it, outermost first, each after the Python that reaches it.

    A quantizer only chooses the lists to scan.
    """
    yield name, index
    members = ["index", "base_index", "refine_index", "storage"]
    if with_quantizers:
        members.append("quantizer")
    for member in members:
        inner = getattr(index, member, None)
        if isinstance(inner, faiss.Index):
            inner_name = f"faiss.downcast_index({name}.{member})"
            yield from named_parts(faiss.downcast_index(inner), with_quantizers, inner_name)


def _parts(index: Any, with_quantizers: bool = True) -> Iterator[Any]:
    return (part for _, part in named_parts(index, with_quantizers))


def ranks_by(index: Any, metric: int) -> bool:
    """Several factories take a metric, and silently build for L2."""
    for part in _parts(index, with_quantizers=False):
        if part.metric_type != metric:
            return False
        if metric not in (faiss.METRIC_L2, faiss.METRIC_INNER_PRODUCT) and not isinstance(part, _TAKE_ANY_METRIC):
            return False
        if metric == faiss.METRIC_INNER_PRODUCT and isinstance(part, faiss.IndexPreTransform):
            transforms = [faiss.downcast_VectorTransform(part.chain.at(step)) for step in range(part.chain.size())]
            if any(isinstance(transform, _CENTRING) for transform in transforms):
                return False
    return True


def scan_bits_of(index: Any) -> int:
    """The bits for each value, if it scans every row. Else 0."""
    is_scan = isinstance(index, faiss.IndexFlat | faiss.IndexScalarQuantizer | faiss.IndexBinaryFlat)
    return 8 * index.code_size // index.d if is_scan else 0


def keeps_ids(index: Any) -> bool:
    """The others number their rows in order, and again after a removal."""
    if isinstance(index, faiss.IndexPreTransform):
        return keeps_ids(faiss.downcast_index(index.index))
    # IVFPQR finds a row's finer code by its number.
    kinds = faiss.IndexIDMap, faiss.IndexIVF, faiss.IndexBinaryIDMap, faiss.IndexBinaryIVF
    return isinstance(index, kinds) and not isinstance(index, faiss.IndexIVFPQR)


def clear_spare_codes(index: Any) -> None:
    """A removal leaves old codes at the end of a fast scan's lists, and FAISS would mix the next rows' into them."""
    for part in _parts(index, with_quantizers=False):
        if isinstance(part, faiss.IndexIVFFastScan):
            lists = faiss.downcast_InvertedLists(part.invlists)
            blank = np.zeros(lists.packer.code_size, np.uint8)
            for number in range(part.nlist):
                size = lists.list_size(number)
                for place in range(size, size + -size % part.bbs):
                    lists.packer.pack_1_c(faiss.swig_ptr(blank), place, lists.get_codes(number))


def check_fit(index: Any, rows: int) -> None:
    for part in _parts(index, with_quantizers=False):
        # A quantizer that is a product of smaller ones needs only as many rows as each of those.
        is_product = isinstance(part, faiss.IndexIVF) and part.quantizer_trains_alone in (1, "\x01")
        if isinstance(part, faiss.IndexIVF) and part.nlist > rows and not is_product:
            raise Unsupported(f"IVF{part.nlist} needs at least {part.nlist} rows, and there are {rows}")


def skip_polysemous_training(index: Any) -> None:
    """It takes 20 times longer, and serves only a search mode that is never set."""
    for part in _parts(index):
        if hasattr(part, "do_polysemous_training"):
            part.do_polysemous_training = False


def set_build_effort(index: Any, effort: int) -> None:
    graphs = [part.hnsw for part in _parts(index) if hasattr(part, "hnsw")]
    if not graphs:
        raise Unsupported("ef_construction applies only to a factory with HNSW")
    for graph in graphs:
        graph.efConstruction = effort


@dataclass(frozen=True)
class Knob:
    owner: Any
    path: str  # the Python that reaches the owner
    attribute: str
    default: float

    def set(self, value: int | None) -> None:
        setattr(self.owner, self.attribute, value or self.default)


def knobs_of(index: Any) -> dict[str, Knob]:
    """By our name for each search parameter, the outermost part that has it."""
    knobs: dict[str, Knob] = {}
    for path, part in named_parts(index):
        graph, effort = ("nsg", "search_L") if hasattr(part, "nsg") else ("hnsw", "efSearch")
        places = {
            "nprobe": (part, path, "nprobe"),
            "k_factor": (part, path, "k_factor"),
            "ef_search": (getattr(part, graph, None), f"{path}.{graph}", effort),
        }
        for name, (owner, owners_path, attribute) in places.items():
            if name not in knobs and hasattr(owner, attribute):
                knobs[name] = Knob(owner, owners_path, attribute, getattr(owner, attribute))
    return knobs
