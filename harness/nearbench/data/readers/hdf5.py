"""The HDF5 layout of ann-benchmarks and VIBE."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from nearbench.base.arrays import Array, row_blocks
from nearbench.base.errors import InputError
from nearbench.base.kinds import pack_bits, sparse_rows
from nearbench.base.metrics import METRICS
from nearbench.base.text import listed
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers.files import check_fits_memory

_THEIR_METRICS = {
    "angular": "cosine", "normalized": "cosine", "ip": "inner_product", "dot": "inner_product",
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


def _sets(path: Path, file: Any, name: str) -> Any:
    """A flat list of items, and the size of each set."""
    if f"size_{name}" not in file:
        raise InputError(f'{path} holds sets, but has no "size_{name}"')
    check_fits_memory(path, (file[name].size + file[f"size_{name}"].size,), 16)
    items = np.ravel(file[name]).astype(np.int64)
    starts = np.concatenate([[0], np.cumsum(file[f"size_{name}"], dtype=np.int64)])
    if starts[-1] != len(items) or (np.diff(starts) < 0).any() or (items < 0).any():
        raise InputError(f'{path}: "{name}" and "size_{name}" do not describe the same sets')
    width = max(int(file.attrs.get("dimension", 1)), int(items.max(initial=0)) + 1)
    return sparse_rows(np.ones(len(items), np.float32), items, starts, (len(starts) - 1, width))


def read_hdf5(path: Path, request: Request) -> Dataset:
    with h5py.File(path, "r") as file:
        if "train" not in file:
            raise InputError(f'{path} has no "train" array, as ann-benchmarks files do; it has {listed(list(file))}')
        distance = _attribute(file, "distance")
        if distance and distance not in _THEIR_METRICS:
            raise InputError(f"{path}: its distance is {distance}; nearbench takes {', '.join(_THEIR_METRICS)}")
        read = _sets if _attribute(file, "type") == "sparse" else _array
        matrices = [read(path, file, name) for name in ("train", "test") if name in file]
        neighbors = _array(path, file, "neighbors") if "neighbors" in file else None
        is_packed = _attribute(file, "point_type") == "binary"
    bits = 8 * matrices[0].shape[1] if is_packed else 0
    if distance == "hamming" and not is_packed:
        bits = matrices[0].shape[1]
        matrices = [pack_bits(matrix, str(path)) for matrix in matrices]
    for matrix in matrices if read is _sets else ():
        matrix.resize(matrix.shape[0], max(each.shape[1] for each in matrices))
    queries: Any = matrices[1] if len(matrices) > 1 else None
    metric = _THEIR_METRICS.get(distance, "hamming" if bits else None)
    return Dataset(matrices[0], queries, metric=metric, neighbors=neighbors, bits=bits)


def _write_dense(file: Any, name: str, matrix: Array, dtype: np.dtype) -> None:
    stored = file.create_dataset(name, matrix.shape, dtype)
    for block in row_blocks(matrix, 1 << 21):
        stored[block] = matrix[block].astype(dtype, copy=False)


def _write_bits(file: Any, name: str, packed: Array, bits: int) -> None:
    stored = file.create_dataset(name, (len(packed), bits), bool)
    for block in row_blocks(packed, 1 << 18):
        stored[block] = np.unpackbits(packed[block], axis=1, count=bits).view(bool)


def write_hdf5(path: Path, rows: tuple[Any, Any], columns: int, metric: str, ids: Array, distances: Array) -> None:
    """`rows` are the vectors and the queries. As in ann-benchmarks, a Hamming distance is a share of the bits."""
    with h5py.File(path, "w") as file:
        file.attrs.update(
            type="sparse" if metric == "jaccard" else "dense",
            distance=_OUR_METRICS.get(metric, metric),
            dimension=columns,
            point_type="bit" if metric in ("hamming", "jaccard") else "float",
        )
        file.attrs["generator"] = "nearbench"
        # Their readers subtract rows as stored, which would wrap around in 8 bits.
        dtype = np.result_type(*(matrix.dtype.newbyteorder("=") for matrix in rows), np.float32)
        for name, matrix in zip(("train", "test"), rows, strict=True):
            if metric == "jaccard":
                file[name] = matrix.indices
                file[f"size_{name}"] = np.diff(matrix.indptr)
            elif metric == "hamming":
                _write_bits(file, name, matrix, columns)
            else:
                _write_dense(file, name, matrix, dtype)
        file["neighbors"] = ids
        file["distances"] = distances / columns if metric == "hamming" else distances
