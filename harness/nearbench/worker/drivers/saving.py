"""What it costs to save a build and to load it again."""

from dataclasses import astuple, dataclass
from pathlib import Path
from time import perf_counter

import numpy as np

from nearbench.base.janitor import ScratchFolder
from nearbench.index.facade import CheckedIndex
from nearbench.index.folder import check_files, read_description
from nearbench.index.settings import SearchSettings
from nearbench.worker.job import Clocks, Phase
from nearbench.worker.rig import Rig
from nearbench.worker.timing import Pace

_SAVING = "saving"
# A first trip that is quicker than this may be mostly imports, so it is made again.
_BRIEF_S = 1.0


@dataclass(frozen=True)
class SavingCosts:
    """Fields are columns of results.csv."""

    save_s: float
    load_s: float
    file_bytes: int

    @classmethod
    def of(cls, phase: Phase) -> "SavingCosts":
        save_s, load_s, file_bytes = phase.own[_SAVING].tolist()
        return cls(save_s, load_s, int(file_bytes))


def _save_and_load(rig: Rig) -> SavingCosts:
    with ScratchFolder() as scratch:
        folder = Path(scratch.path) / "index"
        began = perf_counter()
        rig.index.save(folder)
        save_s = perf_counter() - began
        with CheckedIndex(rig.index.signature, rig.job.settings) as loaded:
            began = perf_counter()
            saved = read_description(folder)
            check_files(folder, saved, reads_all=False)
            loaded.load(folder, rig.job.threads)
            load_s = perf_counter() - began
    return SavingCosts(save_s, load_s, sum(file.size for file in saved.files.values()))


@dataclass(frozen=True)
class SavingStep:
    settings: SearchSettings
    pace: Pace
    changes_index = False

    def warm_up(self, rig: Rig) -> None:
        pass

    def run(self, rig: Rig) -> list[Phase]:
        costs = _save_and_load(rig)
        if costs.save_s + costs.load_s < _BRIEF_S:
            costs = _save_and_load(rig)
        no_ids = np.empty((0, 1), np.int32)
        no_clocks = Clocks(np.empty(0), np.empty(0), np.empty(0), 0, busy=False)
        return [Phase(0, no_ids, no_ids, no_clocks, own={_SAVING: np.array(astuple(costs))})]
