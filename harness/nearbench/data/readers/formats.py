"""The table of formats, which a file's name chooses from."""

import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from nearbench.base.arrays import Array
from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers import binary
from nearbench.data.readers.files import DECOMPRESSORS, check_expansion, decompress, naming, scratch_copy


@dataclass(frozen=True)
class Format:
    """Its reader is named, so that a library is imported only for a file that needs it."""

    suffixes: tuple[str, ...]
    module: str
    function: str
    # An array's reader takes a path. The others take a path and a request.
    gives: Literal["array", "table", "dataset"]

    def read(self, path: Path, request: Request) -> Any:
        reader = getattr(import_module(f"nearbench.data.readers.{self.module}"), self.function)
        return reader(path) if self.gives == "array" else reader(path, request)


FORMATS = (
    Format((".npy",), "binary", "read_npy", "array"),
    Format(tuple(binary.VECS_TYPES), "binary", "read_vecs", "array"),
    Format(tuple(binary.BIN_TYPES), "binary", "read_bin", "array"),
    Format((".idx",), "binary", "read_idx", "array"),
    Format((".npz",), "bundles", "read_npz", "dataset"),
    Format((".csr", ".spmat"), "sparse", "read_csr", "dataset"),
    Format((".safetensors",), "bundles", "read_safetensors", "dataset"),
    Format((".hdf5", ".h5"), "hdf5", "read_hdf5", "dataset"),
    Format((".libsvm", ".svm", ".svmlight"), "libsvm", "read_libsvm", "dataset"),
    Format((".vec",), "words", "read_words", "dataset"),
    Format((".csv", ".tsv", ".tab", ".txt", ".data", ".dat"), "text", "read_text", "dataset"),
    Format((".parquet",), "arrow", "read_parquet", "table"),
    Format((".arrow", ".feather"), "arrow", "read_arrow", "table"),
    Format((".jsonl", ".ndjson"), "json", "read_json_lines", "table"),
    Format((".json",), "json", "read_json", "table"),
    Format((".xlsx", ".xlsm", ".xls", ".ods"), "excel", "read_excel", "table"),
    Format((".arff",), "arff", "read_arff", "table"),
)
FORMAT_OF = {suffix: format for format in FORMATS for suffix in format.suffixes}
_ZIP = ".zip"
PACKINGS = (*DECOMPRESSORS, _ZIP)
_ABOUT_THE_DATA = re.compile(r"(readme|licen[sc]e|citation|index)\b", re.IGNORECASE)


def stem_and_suffix(path: Path) -> tuple[str, str]:
    """Of the file inside any compression."""
    name = path.stem if path.suffix.lower() in PACKINGS else path.name
    name = re.sub(r"\.crop_nb_\d+$", "", name)
    if idx := re.fullmatch(r"(.*?)[-.](idx\d-\w+|ubyte)", name, re.IGNORECASE):
        return idx[1], ".idx"
    return Path(name).stem, Path(name).suffix.lower()


def is_hidden(name: str) -> bool:
    """As in .DS_Store, __MACOSX and Spark's _temporary."""
    return name.startswith((".", "_"))


def _only_member(path: Path, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    files = [file for file in archive.infolist() if not any(map(is_hidden, Path(file.filename).parts))]
    readable = [file for file in files if not file.is_dir() and stem_and_suffix(Path(file.filename))[1] in FORMAT_OF]
    data = [file for file in readable if not _ABOUT_THE_DATA.match(Path(file.filename).name)] or readable
    if len(data) != 1:
        names = listed([file.filename for file in data or files]) or "nothing"
        raise InputError(f"{path} must hold one file of data, but it holds {names}; unzip it and choose one")
    if data[0].flag_bits & 1:
        raise InputError(f"{path} has a password; unzip it first")
    return data[0]


@contextmanager
def unpacked(path: Path) -> Iterator[Path]:
    """The file itself, or what it holds if it is compressed. Errors name the file."""
    packing = path.suffix.lower()
    with naming(path):
        if not path.stat().st_size:
            raise InputError(f"{path} is empty")
        if packing == _ZIP:
            with zipfile.ZipFile(path) as archive:
                member = _only_member(path, archive)
                check_expansion(path, member.file_size)
                with scratch_copy(path, Path(member.filename).name) as copy:
                    with archive.open(member) as source, copy.open("wb") as target:
                        shutil.copyfileobj(source, target)
                    yield copy
        elif packing in DECOMPRESSORS and (stem_and_suffix(path)[1], packing) != (".idx", ".gz"):
            with scratch_copy(path, path.stem) as copy:
                decompress(path, copy)
                yield copy
        else:
            yield path


def format_of(path: Path) -> Format:
    suffix = stem_and_suffix(path)[1]
    if suffix not in FORMAT_OF:
        raise InputError(f"{path}: nearbench does not know this kind of file; it reads {' '.join(FORMAT_OF)}")
    return FORMAT_OF[suffix]


def read_array(path: Path) -> Array:
    with unpacked(path) as file:
        format = format_of(file)
        if format.gives != "array":
            raise InputError(f"{path} is not a file of one array, such as .npy or .ivecs")
        return format.read(file, Request())


def read_file(path: Path, request: Request) -> Dataset:
    with unpacked(path) as file:
        format = format_of(file)
        content = format.read(file, request)
        if format.gives == "table":
            from nearbench.data.tables.reading import read_table

            return read_table(content, request)
        return binary.from_arrays(content) if format.gives == "array" else content
