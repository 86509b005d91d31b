"""The HDF5 layout of ann-benchmarks and VIBE."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nearbench.base.arrays import Array, row_blocks
from nearbench.base.errors import InputError
from nearbench.base.metrics import METRICS
from nearbench.base.text import listed
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers.files import check_fits_memory

# Between bit vectors, manhattan distance is the Hamming count.
_THEIR_METRICS = {
    "angular": "cosine", "normalized": "cosine", "ip": "inner_product", "dot": "inner_product", "hamming": "manhattan",
} | {name: name for name in METRICS}  # fmt: skip
_OUR_METRICS = {"cosine": "angular", "inner_product": "ip"}


def _attribute(file: Any, name: str) -> str:
    value = file.attrs.get(name, "")
    return value.decode() if isinstance(value, bytes) else str(value)


def _array(path: Path, file: Any, name: str) -> Array:
    stored = file[name]
    if not isinstance(stored, h5py.Dataset) or stored.ndim != 2:
        raise InputError(f'{path}: "{name}" is not a dense 2-D array')
    if stored.file == file and stored.dtype.kind in "fiu" and (offset := stored.id.get_offset()) is not None:
        return np.memmap(path, stored.dtype, "r", offset, stored.shape)
    check_fits_memory(path, stored.shape, stored.dtype.itemsize)
    if stored.size and not stored.is_virtual and not stored.id.get_storage_size():
        raise InputError(f'{path}: "{name}" claims the shape {stored.shape}, but was never written')
    return stored[()]


def read_hdf5(path: Path, request: Request) -> Dataset:
    with h5py.File(path, "r") as file:
        if "train" not in file:
            raise InputError(f'{path} has no "train" array, as ann-benchmarks files do; it has {listed(list(file))}')
        distance = _attribute(file, "distance")
        if distance and distance not in _THEIR_METRICS:
            raise InputError(f"{path}: its distance is {distance}; nearbench takes {', '.join(_THEIR_METRICS)}")
        arrays = {name: _array(path, file, name) for name in ("train", "test", "neighbors") if name in file}
        if _attribute(file, "point_type") == "binary":
            arrays |= {name: np.unpackbits(arrays[name], axis=1) for name in arrays.keys() - {"neighbors"}}
    queries: Any = arrays.get("test")
    return Dataset(arrays["train"], queries, metric=_THEIR_METRICS.get(distance), neighbors=arrays.get("neighbors"))


def write_hdf5(path: Path, vectors: Array, queries: Array, metric: str, ids: Array, distances: Array) -> None:
    # Their readers subtract rows as stored, which would wrap around in 8 bits.
    dtype = np.result_type(vectors.dtype.newbyteorder("="), queries.dtype.newbyteorder("="), np.float32)
    with h5py.File(path, "w") as file:
        file.attrs.update(
            type="dense",
            distance=_OUR_METRICS.get(metric, metric),
            dimension=vectors.shape[1],
            point_type="float",
        )
        file.attrs["generator"] = "nearbench"
        for name, matrix in (("train", vectors), ("test", queries)):
            stored = file.create_dataset(name, matrix.shape, dtype)
            for block in row_blocks(matrix, 1 << 21):
                stored[block] = matrix[block].astype(dtype, copy=False)
        file["neighbors"], file["distances"] = ids, distances
