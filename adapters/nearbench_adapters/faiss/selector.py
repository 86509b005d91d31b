"""A filter in FAISS's form. It must lie on the innermost parameters, for the outer ones ignore it in silence."""

from typing import Any

import faiss
import numpy as np

from nearbench import Array


class Selector:
    def __init__(self, mask: Array) -> None:
        # FAISS keeps only pointers, so the bits and every level of parameters stay referenced here.
        self._bits = np.packbits(mask, bitorder="little")
        self._bitmap = faiss.IDSelectorBitmap(len(self._bits), faiss.swig_ptr(self._bits))
        self._made: dict[object, list[Any]] = {}

    def parameters(self, index: Any, knobs: object) -> Any:
        """They replace the index's own settings, so they repeat them. `knobs` changes when those do."""
        if knobs not in self._made:
            self._made[knobs] = self._levels(index)
        return self._made[knobs][0]

    def _levels(self, index: Any) -> list[Any]:
        """Outermost first."""
        if isinstance(index, faiss.IndexIDMap):  # its ids are the row numbers
            return self._levels(faiss.downcast_index(index.index))
        if isinstance(index, faiss.IndexPreTransform):
            inner = self._levels(faiss.downcast_index(index.index))
            return [faiss.SearchParametersPreTransform(index_params=inner[0]), *inner]
        if isinstance(index, faiss.IndexRefine):
            inner = self._levels(faiss.downcast_index(index.base_index))
            return [faiss.IndexRefineSearchParameters(k_factor=index.k_factor, base_index_params=inner[0]), *inner]
        if isinstance(index, faiss.IndexIVF):
            return [faiss.SearchParametersIVF(sel=self._bitmap, nprobe=index.nprobe)]
        if isinstance(index, faiss.IndexHNSW):
            return [faiss.SearchParametersHNSW(sel=self._bitmap, efSearch=index.hnsw.efSearch)]
        return [faiss.SearchParameters(sel=self._bitmap)]

    @classmethod
    def is_heeded_by(cls, index: Any) -> bool:
        """By trying one that forbids every row. Some indexes refuse it, and others would not look at it."""
        selector = cls(np.zeros(index.ntotal, bool))
        try:
            ids = index.search(np.ones((1, index.d), np.float32), 1, params=selector.parameters(index, None))[1]
        except RuntimeError:
            return False
        return bool(ids.max() < 0)
