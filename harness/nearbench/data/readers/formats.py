"""Choosing a reader by a file's name. Each reader's library is imported only when it is needed."""

import csv
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers import binary

_DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".data")
_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_COMPRESSIBLE = (*_DELIMITED, ".jsonl", ".ndjson", ".vec", ".idx")
SUFFIXES = (
    ".npy", ".npz", ".parquet", ".hdf5", ".h5", *_COMPRESSIBLE, *_WORKBOOKS, *binary.VECS_TYPES, *binary.BIN_TYPES,
)  # fmt: skip


def stem_and_suffix(path: Path) -> tuple[str, str]:
    name = Path(re.sub(r"\.gz$|\.crop_nb_\d+$", "", path.name, flags=re.IGNORECASE))
    if idx := re.fullmatch(r"(.*?)[-.](idx\d-\w+|ubyte)", name.name, re.IGNORECASE):
        return idx[1], ".idx"
    return name.stem, name.suffix.lower()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turn the many ways in which libraries report a damaged file into one message that names it."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text; save it as UTF-8 (in Excel, "CSV UTF-8")') from None
    except (
        ValueError,
        OSError,
        EOFError,
        zlib.error,
        zipfile.BadZipFile,
        csv.Error,
        NotImplementedError,
    ) as error:
        if isinstance(error, ValueError) and str(error).startswith(str(path)):
            raise
        reason = error.strerror if isinstance(error, FileNotFoundError | PermissionError) else error
        damaged = "" if isinstance(error, FileNotFoundError | PermissionError) else "; is it cut off or damaged?"
        raise InputError(f"{path} cannot be read: {reason}{damaged}") from None


def read_array(path: Path, truth: bool = False) -> Array:
    """A file that is one array: vectors, labels or, with `truth`, the ids of neighbours."""
    suffix = stem_and_suffix(path)[1]
    with naming(path):
        if suffix in binary.VECS_TYPES:
            return binary.read_vecs(path, suffix)
        if suffix in binary.BIN_TYPES or (truth and suffix == ".bin"):
            return binary.read_bin_truth(path) if truth else binary.read_bin(path, suffix)
        return binary.read_idx(path) if suffix == ".idx" else binary.read_npy(path)


def read_path(path: Path, request: Request) -> Dataset:
    with naming(path):
        return _read_folder(path, request) if path.is_dir() else _read_file(path, request)


def _read_folder(folder: Path, request: Request) -> Dataset:
    if any(binary.find_mnist_files(folder)):
        return binary.read_mnist_folder(folder)
    from nearbench.data.readers.parquet import find_shards, read_parquet

    shards, test = find_shards(folder)
    if not shards:
        raise InputError(f"{folder} holds neither Parquet files nor MNIST's four files")
    data = read_parquet(shards, request)
    data.notes.append(f"{len(shards)} shard{'s' * (len(shards) > 1)}")
    if test:
        queries = read_parquet(test, Request(columns=request.columns, base=data))
        data.queries, data.query_labels = queries.vectors, queries.labels
    return data


def _read_file(path: Path, request: Request) -> Dataset:
    suffix = stem_and_suffix(path)[1]
    if not path.stat().st_size:
        raise InputError(f"{path} is empty")
    if suffix not in SUFFIXES:
        raise InputError(f"{path}: nearbench does not know this kind of file; it reads {' '.join(SUFFIXES)}")
    if path.suffix.lower() == ".gz" and suffix not in _COMPRESSIBLE:
        raise InputError(f"{path}: decompress it first; a {suffix} file is not read as a stream")
    if suffix == ".npz":
        return binary.read_npz(path, request)
    if suffix == ".parquet":
        from nearbench.data.readers.parquet import read_parquet

        return read_parquet([path], request)
    if suffix in (".hdf5", ".h5"):
        from nearbench.data.readers.hdf5 import read_hdf5

        return read_hdf5(path)
    if suffix in (".jsonl", ".ndjson"):
        from nearbench.data.readers.jsonl import read_jsonl

        return read_jsonl(path, request)
    if suffix in _WORKBOOKS:
        from nearbench.data.readers.excel import read_excel

        return read_excel(path, request)
    if suffix in (".vec", *_DELIMITED):
        from nearbench.data.readers.delimited import read_delimited
        from nearbench.data.readers.words import holds_words, read_words

        words = suffix == ".vec" or (suffix == ".txt" and holds_words(path))
        return read_words(path) if words else read_delimited(path, request)
    return binary.from_arrays(read_array(path))
