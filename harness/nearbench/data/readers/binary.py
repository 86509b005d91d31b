"""NumPy, TEXMEX, big-ann and IDX files. All are mapped unless compressed."""

import gzip
import math
import struct
from pathlib import Path

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset
from nearbench.data.readers.files import check_fits_memory, check_length, mapped

VECS_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
BIN_TYPES = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1", ".ibin": "<i4"}
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MNIST_FILES = (
    "train-images-idx3-ubyte",
    "t10k-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-labels-idx1-ubyte",
)


def from_arrays(
    vectors: Array, queries: Array | None = None, labels: Array | None = None, query_labels: Array | None = None
) -> Dataset:
    """Images of shape (rows, height, width) are flattened."""
    data = Dataset(_flattened(vectors), labels=labels, query_labels=query_labels)
    if queries is not None:
        data.queries = _flattened(queries)
    if vectors.ndim == 3:
        data.image_shape = (vectors.shape[1], vectors.shape[2])
    return data


def _flattened(array: Array) -> Array:
    return array if array.ndim < 3 else array.reshape(len(array), math.prod(array.shape[1:]))


def npy_header(path: Path, file: object) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = np.lib.format.read_magic(file)  # type: ignore[arg-type]
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read(file)  # type: ignore[arg-type]
    if dtype.hasobject or not shape:
        raise InputError(f"{path}: it holds Python objects, and nearbench unpickles nothing; save a plain array")
    return shape, fortran, dtype


def read_npy(path: Path) -> Array:
    with path.open("rb") as file:
        shape, fortran, dtype = npy_header(path, file)
        offset = file.tell()
    return mapped(path, dtype, offset, shape[::-1]).T if fortran else mapped(path, dtype, offset, shape)


def _suffix(path: Path) -> str:
    """big-ann puts a suffix of its own after that of a cropped file."""
    return [suffix.lower() for suffix in path.suffixes if not suffix.startswith(".crop_nb_")][-1]


def header(path: Path, layout: str) -> tuple[int, ...]:
    with path.open("rb") as file:
        head = file.read(struct.calcsize(layout))
    if len(head) < struct.calcsize(layout):
        raise InputError(f"{path} is cut off inside its header")
    return struct.unpack(layout, head)


def read_vecs(path: Path) -> Array:
    (width,) = header(path, "<i")
    dtype = np.dtype(VECS_TYPES[_suffix(path)])
    size = path.stat().st_size
    row_bytes = 4 + width * dtype.itemsize
    if width < 1 or row_bytes > size:
        raise InputError(f"{path}: row 0 claims {width} dimensions, but the file holds {size:,} bytes")
    rows = np.memmap(path, [("width", "<i4"), ("values", dtype, (width,))], "r", shape=size // row_bytes)
    if (other := np.flatnonzero(rows["width"] != width)).size:
        raise InputError(f"{path}: row {other[0]} has {rows['width'][other[0]]} dimensions, and row 0 has {width}")
    if size % row_bytes:
        raise InputError(f"{path} is cut off in row {len(rows)}")
    return rows["values"]


def read_bin(path: Path) -> Array:
    return mapped(path, BIN_TYPES[_suffix(path)], 8, header(path, "<II"))


def read_bin_truth(path: Path) -> Array:
    """big-ann follows the ids with as many distances, and RAFT does not. Only the size tells."""
    queries, k = header(path, "<II")
    parts = 2 if path.stat().st_size == 8 + 8 * queries * k else 1
    return mapped(path, "<i4", 8, (parts * queries, k))[:queries]


def read_idx(path: Path) -> Array:
    """Its header gives its size, so a gzipped one goes straight to memory."""
    is_gzipped = path.suffix.lower() == ".gz"
    with gzip.open(path) if is_gzipped else path.open("rb") as file:
        magic = file.read(4)
        sizes = file.read(4 * magic[3]) if len(magic) == 4 else b""
        if not sizes or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES or len(sizes) < 4 * magic[3]:
            raise InputError(f"{path} does not start with an IDX header")
        shape = struct.unpack(f">{magic[3]}I", sizes)
        dtype = np.dtype(_IDX_TYPES[magic[2]])
        if not is_gzipped:
            return mapped(path, dtype, file.tell(), shape)
        check_fits_memory(path, shape, dtype.itemsize)
        values = file.read(math.prod(shape) * dtype.itemsize + 1)
    check_length(path, shape, dtype.itemsize, len(values))
    return np.frombuffer(values, dtype).reshape(shape)


def find_mnist_files(folder: Path) -> list[Path | None]:
    present = {
        path.name.lower().removesuffix(".gz").replace(".idx", "-idx"): path
        for path in sorted(folder.iterdir(), reverse=True)
        if path.is_file()
    }
    return [present.get(name) for name in MNIST_FILES]


def read_mnist_folder(folder: Path) -> Dataset:
    paths = find_mnist_files(folder)
    if None in paths:
        raise InputError(f"{folder} lacks {MNIST_FILES[paths.index(None)]}, one of MNIST's four files")
    return from_arrays(*(read_idx(path) for path in paths if path))
