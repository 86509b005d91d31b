"""Files of several named arrays: NumPy's .npz, and safetensors."""

import json
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers.binary import from_arrays, npy_header
from nearbench.data.readers.files import check_fits_memory, check_length
from nearbench.data.readers.sparse import is_scipys, read_scipy_npz

_VECTORS = ("vectors", "train", "base", "x", "x_train", "embeddings", "data")
_QUERIES = ("queries", "query", "test", "x_test")
_LABELS = ("labels", "label", "y", "y_train", "target")
_QUERY_LABELS = ("query_labels", "y_test")


def _from_bundle(path: Path, names: list[str], read: Callable[[str], Array], request: Request) -> Dataset:
    def named(usual: tuple[str, ...]) -> list[str]:
        return [name for name in names if name.lower() in usual]

    def first(found: list[str]) -> Array | None:
        return read(found[0]) if found else None

    for name in [*(request.columns or ()), request.label]:
        if name is not None and name not in names:
            raise InputError(f'{path} has no array "{name}"; it has {listed(names)}')
    vectors = named(_VECTORS)
    queries = named(_QUERIES)
    labels = named(_LABELS)
    query_labels = named(_QUERY_LABELS)
    # An array chosen by another name has no known partner among the queries.
    if request.label and [request.label] != labels:
        labels = [request.label]
        query_labels = []
    if request.columns and vectors and list(request.columns) != vectors:
        queries = []
        query_labels = []
    spare = [name for name in names if name not in (*vectors, *queries, *labels, *query_labels)]
    vectors = list(request.columns or vectors or spare or queries)
    if len(vectors) != 1:
        raise InputError(f"{path}: choose the vectors with --columns; it has {listed(names)}")
    data = from_arrays(read(vectors[0]), first(queries), first(labels), first(query_labels))
    data.label = labels[0] if labels else None
    data.columns = vectors
    data.left_out = [name for name in names if name not in (*vectors, *queries[:1], *labels[:1], *query_labels[:1])]
    return data


def read_npz(path: Path, request: Request) -> Dataset:
    with zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}

        def read(name: str) -> Array:
            with archive.open(members[name]) as file:
                shape, _, dtype = npy_header(path, file)
                check_length(path, shape, dtype.itemsize, members[name].file_size - file.tell())
                check_fits_memory(path, shape, dtype.itemsize)
                file.seek(0)
                return np.lib.format.read_array(file, allow_pickle=False)

        if is_scipys(list(members)):
            return read_scipy_npz(path, list(members), read)
        return _from_bundle(path, list(members), read, request)


def read_safetensors(path: Path, request: Request) -> Dataset:
    import ml_dtypes  # noqa: F401  (it gives NumPy bfloat16)
    from safetensors import SafetensorError, safe_open

    def mapped(name: str) -> Array:
        """The library has checked the header, but it would copy the values."""
        with path.open("rb") as raw:
            header = json.loads(raw.read(int.from_bytes(raw.read(8), "little")))
            start = raw.tell() + header[name]["data_offsets"][0]
        shape = tuple(header[name]["shape"])
        if not shape or 0 in shape:
            return file.get_tensor(name)
        return np.memmap(path, file.get_slice(name)[:1].dtype, "r", start, shape)

    try:
        with safe_open(path, framework="numpy") as file:
            return _from_bundle(path, list(file.keys()), mapped, request)
    except (SafetensorError, TypeError, AttributeError) as error:  # the last two are for a type that NumPy lacks
        raise InputError(f"{path} cannot be read as safetensors: {error}") from None
