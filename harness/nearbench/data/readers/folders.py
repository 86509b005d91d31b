"""Folders of shards, split as Hugging Face defines it and partitioned as Arrow does."""

import re
from pathlib import Path

import numpy as np

from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.data.dataset import Dataset, Request
from nearbench.data.readers import binary, filtered
from nearbench.data.readers.files import check_fits_memory, naming
from nearbench.data.readers.formats import FORMAT_OF, is_hidden

_SHARD_SUFFIXES = (".parquet", ".arrow", ".npy")
_SPLIT_WORDS = {
    "train": {"train", "training"},
    "test": {"test", "testing", "eval", "evaluation"},
    "validation": {"validation", "valid", "dev", "val"},
}
_QUERY_WORDS = {"query", "queries"}


def _words(name: str) -> list[str]:
    """None for a partition such as `year=2026`, which is a column and not a part of the folder."""
    return [] if "=" in name else [word for word in re.split(r"[-._ 0-9]+", name.lower()) if word]


def _split_of(shard: Path) -> str | None:
    """A folder's name counts before the file's."""
    for part in shard.parts:
        for split, words in _SPLIT_WORDS.items():
            if words.intersection(_words(part)):
                return split
    return None


def _series_of(shard: Path) -> list[str]:
    """What the shards of one table have in common. The names of table files are often random."""
    words = [word for part in shard.parent.parts for word in _words(part)]
    name = _words(shard.stem)
    if shard.suffix.lower() == ".npy":
        return words + name
    return words + sorted(_QUERY_WORDS.intersection(name))


def _find_shards(folder: Path) -> list[Path]:
    """Relative to the folder, in the order of their numbers."""
    files = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    files = [file for file in files if not any(is_hidden(part) and "=" not in part for part in file.parts)]
    for suffix in _SHARD_SUFFIXES:
        if shards := [file for file in files if file.suffix.lower() == suffix]:
            return sorted(shards, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(path)))
    raise InputError(f"{folder} holds neither shards ({' '.join(_SHARD_SUFFIXES)}) nor MNIST's four files")


def _refuse_pooling(folder: Path, shards: list[Path]) -> None:
    choices: dict[tuple[str | None, ...], Path] = {}
    for shard in shards:
        choices.setdefault((_split_of(shard), *_series_of(shard)), shard)
    if len(choices) > 1:
        parents = [f"{shard.parent}/" for shard in choices.values()]
        names = parents if len(set(parents)) == len(parents) else [str(shard) for shard in choices.values()]
        raise InputError(
            f"{folder} holds more than one set of rows: {listed(names)}. "
            "Give one as the source, and another with --queries if you wish"
        )


def _read_shards(folder: Path, shards: list[Path], request: Request) -> Dataset:
    _refuse_pooling(folder, shards)
    format = FORMAT_OF[shards[0].suffix.lower()]
    parts = []
    for shard in shards:
        with naming(folder / shard):
            parts.append(format.read(folder / shard, request))
    if format.gives == "table":
        from nearbench.data.tables.reading import read_table
        from nearbench.data.tables.shards import joined

        return read_table(joined(folder, shards, parts), request)
    for shard, part in zip(shards, parts, strict=True):
        if part.shape[1:] != parts[0].shape[1:]:
            raise InputError(f"{folder / shard} has the shape {part.shape}, and {shards[0]} has {parts[0].shape}")
    check_fits_memory(folder, (sum(map(len, parts)), *parts[0].shape[1:]), parts[0].itemsize)
    return binary.from_arrays(np.concatenate(parts))


def read_folder(folder: Path, request: Request) -> Dataset:
    with naming(folder):
        if any(binary.find_mnist_files(folder)):
            return binary.read_mnist_folder(folder)
        if filtered.is_qdrant_folder(folder):
            return filtered.read_qdrant_folder(folder)
        if filtered.is_tagged_folder(folder):
            return filtered.read_tagged_folder(folder)
        shards = _find_shards(folder)
    train = [shard for shard in shards if _split_of(shard) == "train"]
    # VectorDBBench keeps the same rows a second time, in another order.
    train = [shard for shard in train if not shard.name.startswith("shuffle_")] or train
    test = [shard for shard in shards if _split_of(shard) == "test"] if train else []
    base = train or shards
    data = _read_shards(folder, base, request)
    data.notes.append("1 shard" if len(base) == 1 else f"{len(base)} shards")
    read = {*base, *test, *filtered.add_vectordbbench_filters(data, folder, shards)}
    if unread := [str(shard) for shard in shards if shard not in read]:
        data.notes.append(f"not read: {listed(unread, 3)}")
    if test:
        data.take_queries(_read_shards(folder, test, request.for_queries_of(data)))
    return data
