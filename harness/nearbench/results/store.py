"""The output folder: raw measurements, and the files made from them.

    nearbench-store/run.json      the format version, and the points of the latest matrix
    nearbench-store/written.json  hashes of the files that nearbench wrote beside the store
    nearbench-store/points/       a Record for each measured point, named by all that decides it
    nearbench-store/truth/        a Record for each dataset, scaling and metric
    nearbench-store/logs/         what workers printed

Every file appears whole or not at all, so a run can stop at any moment.
"""

import json
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nearbench.base.atomic import PARTIAL, write_whole
from nearbench.base.errors import InputError
from nearbench.base.progress import progress
from nearbench.base.record import Record, digest

FORMAT_VERSION = 1
STORE = "nearbench-store"


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder, self._root = folder, folder / STORE

    def _json(self, name: str) -> dict[str, Any]:
        path = self._root / name
        try:
            return json.loads(path.read_bytes()) if path.exists() else {}
        except ValueError:
            raise InputError(f"{path} is damaged; delete it and run again") from None

    def manifest(self, required: bool = True) -> dict[str, Any]:
        manifest = self._json("run.json")
        if required and self.folder.is_file():
            raise InputError(f"{self.folder} is a file; give the run's folder, {self.folder.parent}")
        if required and not manifest:
            raise InputError(
                f"{self.folder} holds no stored run; make one with: nearbench run SOURCE --out {self.folder}"
            )
        if manifest and manifest.get("format_version") != FORMAT_VERSION:
            raise InputError(
                f"{self.folder} has format version {manifest.get('format_version')}, and this nearbench reads "
                f"version {FORMAT_VERSION}; upgrade nearbench"
            )
        return manifest

    def save_manifest(self, manifest: dict[str, Any]) -> None:
        write_whole(self._root / "run.json", json.dumps({"format_version": FORMAT_VERSION} | manifest, indent=1))

    def is_ours(self, name: str) -> bool:
        """Whether `name` beside the store is missing, or still as nearbench wrote it."""
        path = self.folder / name
        if not path.exists() and not path.is_symlink():
            return True
        return path.is_file() and digest(path.read_bytes()) in self._json("written.json").get(name, ())

    def check_writable(self, *outputs: str) -> None:
        if any(path.exists() and not path.is_dir() for path in (self._root, *self._root.parents)):
            raise InputError(f"{self.folder} is not a folder; choose another --out")
        self.manifest(required=False)
        for name in outputs:
            if not self.is_ours(name):
                raise InputError(f"{self.folder / name} is not as nearbench wrote it; move it, or choose another --out")

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            self._root.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self._root / "lock")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                progress.say(f"waiting for another run in {self.folder}")
                lock.acquire()
        except PermissionError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}; choose another --out") from None
        try:
            for leftover in self._root.rglob(f"*{PARTIAL}"):
                leftover.unlink()
            yield
        finally:
            lock.release()

    def publish(self, name: str, content: str) -> Path:
        """Write a file beside the store, under a numbered name if the user has a file of that one."""
        stem, _, suffix = name.rpartition(".")
        name = next(n for n in (name if i == 1 else f"{stem}-{i}.{suffix}" for i in count(1)) if self.is_ours(n))
        path, data, written = self.folder / name, content.encode(errors="replace"), self._json("written.json")
        # The old hash stays listed, in case we stop between these two writes.
        written[name] = [digest(data), *([digest(path.read_bytes())] if path.exists() else [])]
        write_whole(self._root / "written.json", json.dumps(written))
        write_whole(path, data)
        return path

    def withdraw(self, name: str) -> None:
        if self.is_ours(name):
            (self.folder / name).unlink(missing_ok=True)

    def load(self, kind: str, key: str) -> Record | None:
        try:
            return Record.from_bytes((self._root / kind / f"{key}.npz").read_bytes())
        except (FileNotFoundError, zipfile.BadZipFile, ValueError, EOFError, KeyError):
            return None  # a damaged file is measured again

    def save(self, kind: str, key: str, record: Record) -> None:
        (self._root / kind).mkdir(exist_ok=True)
        write_whole(self._root / kind / f"{key}.npz", record.to_bytes())

    def save_log(self, key: str, log: str) -> str:
        """The log's path from the output folder."""
        (self._root / "logs").mkdir(exist_ok=True)
        write_whole(self._root / "logs" / f"{key}.log", log)
        return f"{STORE}/logs/{key}.log"
