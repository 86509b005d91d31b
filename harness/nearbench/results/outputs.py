"""The files beside a store that people read, such as results.csv, and which run wrote each.

`nearbench-store/written/` holds an empty file, named DIGEST.RUN.NAME, for each. A name cannot be cut short.
"""

import json
from contextlib import suppress
from itertools import count
from pathlib import Path

from nearbench.base.atomic import write_whole
from nearbench.base.hashing import digest
from nearbench.base.seal import check_replaceable, may_replace
from nearbench.results import format1
from nearbench.results.store import Store


class Outputs:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._marks = store.root / "written"

    def _writers(self, name: str) -> dict[str, int]:
        """The run that wrote each known content of the file."""
        writers = {}
        with suppress(FileNotFoundError, ValueError):  # format 1 kept the digests in one file
            for content in json.loads((self._store.root / "written.json").read_bytes()).get(name, ()):
                has_run = format1.RUN_NUMBER in self._store.run_numbers()
                writers[content] = format1.RUN_NUMBER if has_run and name != "knn.csv" else format1.STUDY_NUMBER
        for mark in self._marks.glob(f"*.*.{name}"):
            content, run, _ = mark.name.split(".", 2)
            writers[content] = max(int(run), writers.get(content, 0))
        return writers

    def check_writable(self, *names: str) -> None:
        self._store.check_usable()
        for name in names:
            check_replaceable(self._store.folder / name, self._writers(name))

    def place_for(self, name: str) -> Path:
        """Where to write `name`: under a number, if the user has a file of that name."""
        wanted = self._store.folder / name
        places = (wanted if number == 1 else wanted.with_stem(f"{wanted.stem}-{number}") for number in count(1))
        return next(path for path in places if may_replace(path, self._writers(path.name)))

    def writer_of(self, path: Path) -> int | None:
        """None if it is missing, or is the user's."""
        return self._writers(path.name).get(digest(path.read_bytes())) if path.is_file() else None

    def write(self, path: Path, content: bytes, run: int) -> None:
        # The mark comes first, so that a stop between the two leaves no file unaccounted for.
        self._marks.mkdir(exist_ok=True)
        (self._marks / f"{digest(content)}.{run}.{path.name}").touch()
        write_whole(path, content)
