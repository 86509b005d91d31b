"""All that was measured for one point, as the store keeps it."""

from dataclasses import dataclass, field

from nearbench.worker.drivers.saving import SavingCosts
from nearbench.worker.job import Build, Clocks, Limits, Phase, Status

KERNEL_VARIABLE = "OPENBLAS_CORETYPE"  # it sets `Software.blas_kernel`


@dataclass(frozen=True)
class Machine:
    id: str
    cpu: str
    cores: int
    memory_bytes: int
    system: str


@dataclass(frozen=True)
class Software:
    versions: dict[str, str | None] = field(default_factory=dict)  # of every package that the worker imported
    installations: dict[str, str | None] = field(default_factory=dict)  # a hash of each one's files
    files: dict[str, str | None] = field(default_factory=dict)  # a hash of each file that is in no package
    variables: list[str] = field(default_factory=list)  # the environment variables that the adapter names
    settings: str = ""  # a hash of their values, and of those that affect any index
    blas: str = ""
    blas_kernel: str = ""  # the one that nearbench chose, where the library's own choice was poor
    environment: str = ""  # the folder of the worker's own, if it had one


@dataclass(frozen=True)
class Turn:
    """The same for all the timings of one round."""

    occasion: str = ""  # the same for all the rounds of one contest
    number: int = 0  # 0 is the first timing, before any round


@dataclass(frozen=True)
class Round:
    """A later timing of a point."""

    batch_size: int
    clocks: Clocks
    build: Build | None  # if it was built again, in a fresh process
    turn: Turn = Turn()

    @classmethod
    def of(cls, phase: Phase, build: Build | None, turn: Turn) -> Round:
        return cls(phase.clocks.batch_size or len(phase.ids), phase.clocks, build, turn)


@dataclass(frozen=True)
class Outcome:
    status: Status
    error: str | None
    machine: Machine
    software: Software = field(default_factory=Software)
    limits: Limits | None = None
    build: Build | None = None
    phases: list[Phase] = field(default_factory=list)
    printed: str = ""  # by the worker; once stored, it is in the file `log` instead
    log: str | None = None
    rounds: list[Round] = field(default_factory=list)
    is_glance: bool = False  # its first timing was brief, and may not have reached every query
    saving: SavingCosts | None = None  # one point of a contending build has it
    saving_error: str | None = None  # or else this

    @property
    def every_timing(self) -> list[Round]:
        """The first, which is that of the last phase, and then the rounds."""
        before_rounds = Turn(self.rounds[0].turn.occasion) if self.rounds else Turn()
        return [Round.of(phase, self.build, before_rounds) for phase in self.phases[-1:]] + self.rounds

    @property
    def is_busy(self) -> bool:
        """It has been timed only on a busy machine."""
        return bool(self.phases) and all(timing.clocks.busy for timing in self.every_timing)
