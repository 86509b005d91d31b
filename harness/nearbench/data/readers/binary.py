"""NumPy, TEXMEX, big-ann and IDX files. All are mapped unless compressed."""

import math
import struct
import zipfile
from pathlib import Path

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers.files import check_fits_memory, check_length, is_gzipped, mapped, open_bytes

VECS_TYPES = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
BIN_TYPES = {".fbin": "<f4", ".f16bin": "<f2", ".u8bin": "u1", ".i8bin": "i1", ".ibin": "<i4"}
_IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
MNIST_FILES = (
    "train-images-idx3-ubyte",
    "t10k-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-labels-idx1-ubyte",
)
_NPZ_NAMES = {
    "vectors": ("vectors", "train", "base", "x", "x_train", "embeddings", "data"),
    "queries": ("queries", "query", "test", "x_test"),
    "labels": ("labels", "label", "y", "y_train", "target"),
    "query_labels": ("query_labels", "y_test"),
}


def from_arrays(vectors: Array, queries: Array | None = None, *labels: Array | None) -> Dataset:
    """Images of shape (rows, height, width) are flattened."""
    image_shape = (vectors.shape[1], vectors.shape[2]) if vectors.ndim == 3 else None
    flat = [a if a is None or a.ndim < 3 else a.reshape(len(a), math.prod(a.shape[1:])) for a in (vectors, queries)]
    return Dataset(*flat, *labels, image_shape=image_shape)  # type: ignore[arg-type, misc]


def _npy_header(path: Path, file: object) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = np.lib.format.read_magic(file)  # type: ignore[arg-type]
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, fortran, dtype = read(file)  # type: ignore[arg-type]
    if dtype.hasobject or not shape:
        raise InputError(f"{path}: it holds Python objects, and nearbench unpickles nothing; save a plain array")
    return shape, fortran, dtype


def read_npy(path: Path) -> Array:
    with path.open("rb") as file:
        shape, fortran, dtype = _npy_header(path, file)
        offset = file.tell()
    return mapped(path, dtype, offset, shape[::-1]).T if fortran else mapped(path, dtype, offset, shape)


def read_npz(path: Path, request: Request) -> Dataset:
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

        def read(name: str | None) -> Array | None:
            if name is None:
                return None
            if name not in members:
                raise InputError(f'{path} has no array "{name}"; it has {listed(list(members))}')
            with archive.open(members[name]) as file:
                shape, _, dtype = _npy_header(path, file)
                check_length(path, shape, dtype.itemsize, members[name].file_size - file.tell())
                check_fits_memory(path, shape, dtype.itemsize)
                file.seek(0)
                return np.lib.format.read_array(file, allow_pickle=False)

        found = {role: [n for n in members if n.lower() in usual] for role, usual in _NPZ_NAMES.items()}
        # An array chosen by another name has no known partner among the queries.
        if request.label and [request.label] != found["labels"]:
            found |= {"labels": [request.label], "query_labels": []}
        if request.columns and found["vectors"] and list(request.columns) != found["vectors"]:
            found |= {"queries": [], "query_labels": []}
        spare = [name for name in members if not any(name in names for names in found.values())]
        candidates = list(request.columns or found["vectors"] or spare or found["queries"])
        if len(candidates) != 1:
            raise InputError(f"{path}: choose the vectors with --columns; it has {listed(list(members))}")
        names = [candidates[0], *(next(iter(found[role]), None) for role in list(found)[1:])]
        data = from_arrays(*map(read, names))  # type: ignore[arg-type]
    data.label, data.columns = names[2], candidates
    data.left_out = [name for name in members if name not in names]
    return data


def _header(path: Path, layout: str) -> tuple[int, ...]:
    with path.open("rb") as file:
        head = file.read(struct.calcsize(layout))
    if len(head) < struct.calcsize(layout):
        raise InputError(f"{path} is cut off inside its header")
    return struct.unpack(layout, head)


def read_vecs(path: Path, suffix: str) -> Array:
    (width,), dtype, size = _header(path, "<i"), np.dtype(VECS_TYPES[suffix]), path.stat().st_size
    row_bytes = 4 + width * dtype.itemsize
    if width < 1 or row_bytes > size:
        raise InputError(f"{path}: row 0 claims {width} dimensions, but the file holds {size:,} bytes")
    rows = np.memmap(path, [("width", "<i4"), ("values", dtype, (width,))], "r", shape=size // row_bytes)
    if (other := np.flatnonzero(rows["width"] != width)).size:
        raise InputError(f"{path}: row {other[0]} has {rows['width'][other[0]]} dimensions, and row 0 has {width}")
    if size % row_bytes:
        raise InputError(f"{path} is cut off in row {len(rows)}")
    return rows["values"]


def read_bin(path: Path, suffix: str) -> Array:
    return mapped(path, BIN_TYPES[suffix], 8, _header(path, "<II"))


def read_bin_truth(path: Path) -> Array:
    """big-ann follows the ids with as many distances, and RAFT does not. Only the size tells."""
    queries, k = _header(path, "<II")
    return mapped(path, "<i4", 8, (1 + (path.stat().st_size == 8 + 8 * queries * k), queries, k))[0]


def read_idx(path: Path) -> Array:
    with open_bytes(path) as file:
        magic = file.read(4)
        sizes = file.read(4 * magic[3]) if len(magic) == 4 else b""
        if not sizes or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES or len(sizes) < 4 * magic[3]:
            raise InputError(f"{path} does not start with an IDX header")
        shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_IDX_TYPES[magic[2]])
        if not is_gzipped(path):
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
