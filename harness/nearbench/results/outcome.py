"""All that was measured for one point, as the store keeps it."""

from dataclasses import dataclass, field

from nearbench.worker.job import Build, Limits, Phase, Status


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
