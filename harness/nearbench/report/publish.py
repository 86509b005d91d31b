"""Writing a command's files beside its store, without losing those of an earlier command."""

from contextlib import suppress
from pathlib import Path

from nearbench.base.atomic import write_whole
from nearbench.base.errors import InputError
from nearbench.base.progress import progress
from nearbench.report.comparison import comparison_blocks
from nearbench.report.document import to_html
from nearbench.results.manifest import Manifest
from nearbench.results.outputs import Outputs
from nearbench.results.scores import ScoredRun
from nearbench.results.store import EARLIER, Store
from nearbench.results.table import phases_table, results_table, to_csv
from nearbench.running.loading import load_experiment
from nearbench.running.options import Options
from nearbench.running.writing import experiment_toml

RESULTS = "results.csv"
REPORT = "report.html"
_PHASES = "phases.csv"


class Publisher:
    """Use it while the store is held for writing."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store = store
        self._manifest = manifest
        self._outputs = Outputs(store)
        self._told: set[Path] = set()

    @property
    def folder(self) -> Path:
        """Where the files go."""
        return self._store.folder if self._manifest.shown else self._store.folder / EARLIER / self._manifest.name

    def publish(self, name: str, content: str | bytes) -> Path:
        data = content.encode(errors="replace") if isinstance(content, str) else content
        if not self._manifest.shown:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_whole(self.folder / name, data)
            return self.folder / name
        path = self._outputs.place_for(name)
        if path.exists() and path.read_bytes() != data:
            self._keep_copy(path)
        self._outputs.write(path, data, self._manifest.number)
        return path

    def withdraw(self, name: str) -> None:
        """Take away a file that would now mislead."""
        path = self._store.folder / name
        if self._manifest.shown and self._outputs.writer_of(path):
            self._keep_copy(path)
            path.unlink()

    def publish_results(self, scored: ScoredRun) -> list[Path]:
        table = to_csv(results_table(scored.results))
        page = to_html(f"nearbench: {scored.manifest.title}", comparison_blocks([scored]))
        files = [self.publish(RESULTS, table), self.publish(REPORT, page)]
        phases = phases_table(scored.results)
        if phases.empty:
            self.withdraw(_PHASES)
            return files
        return [*files, self.publish(_PHASES, to_csv(phases))]

    def _keep_copy(self, path: Path) -> None:
        """Unless this command shows all the same measurements, as a run does that was resumed or widened."""
        number = self._outputs.writer_of(path)
        if number is None or number == self._manifest.number:
            return
        writer = self._store.manifest(number)
        if writer and writer.command == self._manifest.command and writer.measurements <= self._manifest.measurements:
            return
        folder = self._store.folder / EARLIER / (writer.name if writer else str(number))
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(folder / path.name, _as_moved(path, folder))
        if folder not in self._told:
            self._told.add(folder)
            progress.say(f"the earlier results are kept in {folder}")


def _as_moved(path: Path, folder: Path) -> str | bytes:
    """The paths in an experiment file start at its own folder."""
    if path.suffix == ".toml":
        with suppress(InputError):
            return experiment_toml(load_experiment(path, Options()), folder)
    return path.read_bytes()
