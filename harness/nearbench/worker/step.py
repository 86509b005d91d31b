"""What a workload's driver must offer."""

from typing import Protocol

from nearbench.index.settings import SearchSettings
from nearbench.worker.job import Phase
from nearbench.worker.rig import Rig
from nearbench.worker.timing import Pace


class Step(Protocol):
    """One measurement on a build. Each workload has a kind of its own, in `drivers`."""

    @property
    def settings(self) -> SearchSettings: ...

    @property
    def pace(self) -> Pace: ...

    @property
    def changes_index(self) -> bool:
        """If so, the next step gets a new build."""

    def warm_up(self, rig: Rig) -> None:
        """Make each kind of call on a small throwaway index, so that no compilation is timed."""

    def run(self, rig: Rig) -> list[Phase]: ...
