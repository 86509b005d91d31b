"""The raw measurements in an output folder, in store format 2.

    nearbench-store/run.json    the format's version
    nearbench-store/runs/       a manifest for each command, numbered from 1
    nearbench-store/points/     an outcome for each measured point, named KEY-MACHINE-RUN
    nearbench-store/truth/      the truth for each problem and workload
    nearbench-store/names/      what the sources call their rows and queries
    nearbench-store/study/      each kNN study
    nearbench-store/logs/       what workers printed
    nearbench-store/written/    see `outputs`

Every file appears whole or not at all, so a run can stop at any moment. No run changes another's measurements.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from nearbench.base.atomic import PARTIAL, write_whole
from nearbench.base.errors import InputError
from nearbench.base.hashing import digest
from nearbench.base.progress import progress
from nearbench.base.record import Damaged, decode, encode, typed
from nearbench.data.naming import Names
from nearbench.results import format1
from nearbench.results.manifest import Manifest
from nearbench.results.outcome import Outcome
from nearbench.results.study import Study
from nearbench.workloads.truth import Truth

FORMAT_VERSION = 2
STORE = "nearbench-store"
EARLIER = "earlier"
_FOLDERS = {Outcome: "points", Truth: "truth", Names: "names", Study: "study"}


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = folder / STORE

    def check_usable(self) -> None:
        if any(path.exists() and not path.is_dir() for path in (self.root, *self.root.parents)):
            raise InputError(f"{self.folder} is not a folder; choose another --out")
        self._version_file()

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the folder's lock. A folder in format 1 is brought to this format."""
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock = FileLock(self.root / "lock")
            try:
                lock.acquire(blocking=False)
            except Timeout:
                progress.say(f"waiting for another run in {self.folder}")
                lock.acquire()
        except PermissionError as error:
            raise InputError(f"cannot write to {self.folder}: {error.strerror}; choose another --out") from None
        try:
            for leftover in self.root.rglob(f"*{PARTIAL}"):
                leftover.unlink()
            self._upgrade()
            yield
        finally:
            lock.release()

    def _version_file(self) -> dict[str, Any]:
        """Its content, or nothing if it is missing or damaged. In format 1 it was the manifest too."""
        path = self.root / "run.json"
        try:
            document = json.loads(path.read_bytes())
            is_newer = document["format_version"] > FORMAT_VERSION
        except FileNotFoundError, NotADirectoryError, ValueError, KeyError, TypeError:
            return {}
        if is_newer:
            raise InputError(
                f"{self.folder} has format version {document['format_version']}, and this nearbench reads "
                f"up to version {FORMAT_VERSION}; upgrade nearbench"
            )
        return document

    def _format1_manifests(self) -> dict[int, Manifest]:
        document = self._version_file()
        manifests = []
        if document.get("format_version") == 1:
            with suppress(KeyError, TypeError):  # a damaged one is as good as missing
                manifests.append(format1.run_manifest(document))
        if self._path(Study, format1.STUDY_FILE).exists():
            manifests.append(format1.study_manifest())
        return {manifest.number: manifest for manifest in manifests}

    def _upgrade(self) -> None:
        if self._version_file().get("format_version") != FORMAT_VERSION:
            for manifest in self._format1_manifests().values():
                self.save_manifest(manifest)
            write_whole(self.root / "run.json", json.dumps({"format_version": FORMAT_VERSION}))

    def run_numbers(self) -> list[int]:
        """Of every command so far, the latest first."""
        numbers = {int(path.stem) for path in self.root.glob("runs/*.json") if path.stem.isdigit()}
        return sorted(numbers | set(self._format1_manifests()), reverse=True)

    def next_number(self) -> int:
        return 1 + max(self.run_numbers(), default=0)

    def manifest(self, number: int) -> Manifest | None:
        """None if it is missing or damaged."""
        path = self.root / "runs" / f"{number}.json"
        if not path.exists():
            return self._format1_manifests().get(number)
        with suppress(ValueError, KeyError, TypeError):
            document = json.loads(path.read_bytes())
            if document["checksum"] == digest(document["manifest"]):
                return typed(Manifest, document["manifest"])
        return None

    def save_manifest(self, manifest: Manifest) -> None:
        (self.root / "runs").mkdir(exist_ok=True)
        plain = asdict(manifest)
        document = {"format_version": FORMAT_VERSION, "checksum": digest(plain), "manifest": plain}
        write_whole(self.root / "runs" / f"{manifest.number}.json", json.dumps(document, indent=1))

    def _path(self, kind: type, name: str) -> Path:
        return self.root / _FOLDERS[kind] / f"{name}.npz"

    def load[Record: (Outcome, Truth, Names, Study)](self, kind: type[Record], name: str) -> Record | None:
        """None if it is missing or damaged, so that it is made again."""
        try:
            content = self._path(kind, name).read_bytes()
            return format1.read(kind, content) if format1.is_format1(content) else decode(kind, content)
        except FileNotFoundError, Damaged:
            return None

    def require[Record: (Outcome, Truth, Study)](self, kind: type[Record], name: str) -> Record:
        record = self.load(kind, name)
        if record is None:
            raise InputError(f"{self._path(kind, name)} is missing or damaged; run the experiment again")
        return record

    def save(self, name: str, record: Outcome | Truth | Names | Study) -> None:
        path = self._path(type(record), name)
        path.parent.mkdir(exist_ok=True)
        write_whole(path, encode(record))

    def newest_outcomes(self) -> dict[str, str]:
        """For each KEY-MACHINE, the name of the outcome that the latest run stored."""
        newest: dict[str, int] = {}
        for path in self.root.glob("points/*-*-*.npz"):
            point, _, run = path.stem.rpartition("-")
            if run.isdigit():
                newest[point] = max(int(run), newest.get(point, 0))
        return {point: f"{point}-{run}" for point, run in newest.items()}

    def save_log(self, name: str, log: str) -> str:
        """Returns its path from the output folder."""
        (self.root / "logs").mkdir(exist_ok=True)
        write_whole(self.root / "logs" / f"{name}.log", log)
        return f"{STORE}/logs/{name}.log"


@dataclass(frozen=True)
class Shown:
    """What a folder's reports are about."""

    store: Store
    run: Manifest | None  # of `run` or `tune`
    study: Manifest | None


def open_folder(path: str | os.PathLike[str]) -> Shown:
    """The latest results in an output folder, or those of one of its `earlier/N-COMMAND` folders."""
    folder = Path(path)
    if folder.is_file():
        raise InputError(f"{folder} is a file; give the run's folder, {folder.parent}")
    store = Store(folder)
    numbers = store.run_numbers()
    earlier = re.fullmatch(rf".*/{EARLIER}/(\d+)-[a-z]+", folder.resolve().as_posix())
    if earlier and not numbers:
        store = Store(folder.resolve().parent.parent)
        numbers = [number for number in store.run_numbers() if number == int(earlier[1])]
    if not numbers:
        raise InputError(f"{folder} holds no stored run; make one with: nearbench run SOURCE --out {folder}")
    if not store.manifest(numbers[0]):
        raise InputError(f"{folder}: the record of its latest run is damaged; run the experiment again")
    return Shown(store, latest_shown(store, numbers, ("run", "tune")), latest_shown(store, numbers, ("knn",)))


def latest_shown(store: Store, numbers: list[int], commands: tuple[str, ...]) -> Manifest | None:
    """One that was set aside counts only where there is no other."""
    set_aside = None
    for number in numbers:
        manifest = store.manifest(number)
        if manifest and manifest.command in commands:
            if manifest.shown:
                return manifest
            set_aside = set_aside or manifest
    return set_aside
