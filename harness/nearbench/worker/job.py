"""What a worker is given, and what it gives back. All of it is plain data."""

import mmap
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from nearbench.base.arrays import Array
from nearbench.index.settings import BuildSettings

Status: TypeAlias = Literal["ok", "unsupported", "failed", "timeout", "out_of_memory"]
# The inputs that every job has.
VECTORS = "vectors"
QUERIES = "queries"
PASSING = "passing"  # beside the queries of a hosted index: the rows that pass its filter
IDS = "ids"  # of the rows that a hosted index gains or loses
# The memory meter also sees the allocator's and the threads' own needs, which vary by about this much.
MEMORY_RESOLUTION = 1_000_000


@dataclass(frozen=True)
class Trouble:
    """Why a request, or a point, came to nothing."""

    status: Status
    error: str


@dataclass(frozen=True)
class ArrayRef:
    """Where an array lies in a job's input file."""

    offset: int
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Limits:
    timeout: float  # seconds for the build and any one step
    max_memory: int | None


@dataclass(frozen=True)
class Environment:
    """What to install for an index that does not run in the caller's Python."""

    index: str
    packages: list[str]
    named: list[str]  # those of them that the user or the adapter asked for


@dataclass(frozen=True)
class Changes:
    """Of a job whose index is built on some rows, and then changed. One pass serves all its steps."""

    rows: str  # the input that lists the rows in the order in which they come
    first_rows: int  # how many of them the build takes
    most_rows: int  # that are live at once


@dataclass(frozen=True)
class Job:
    """One build."""

    index: str
    settings: BuildSettings
    metric: str
    threads: int
    inputs: dict[str, ArrayRef]
    limits: Limits
    environment: Environment | None = None
    changes: Changes | None = None
    is_as_given: bool = False  # the rows are dense, and neither scaled nor shifted


@dataclass(frozen=True)
class Recipe:
    """An adapter's build in its library's own calls."""

    code: str
    search_names: list[str]


@dataclass(frozen=True)
class Build:
    """What a build cost."""

    build_s: float
    index_bytes: int
    peak_bytes: int
    memory_method: str
    exact: bool  # the adapter says so, and no wrapper spoils it
    resident_bytes: int = 0  # the whole process at its peak
    borrowed_bytes: int = 0  # the part of `index_bytes` that is the input, and so is known exactly
    disk_bytes: int = 0  # originals in a mapped file, which `index_bytes` leaves out
    # Of a scan of every row: the bits that it keeps of each value, and the values of each row.
    scan_bits: int = 0
    scan_columns: int = 0
    recipe: Recipe | None = None

    @property
    def is_too_small_to_measure(self) -> bool:
        return self.index_bytes < MEMORY_RESOLUTION and self.memory_method != "server"

    @property
    def sure_bytes(self) -> int:
        """The size to hold against a limit. Of one too small to measure, only a page and the input are sure."""
        if self.is_too_small_to_measure:
            return min(self.index_bytes, max(self.borrowed_bytes, mmap.PAGESIZE))
        return self.index_bytes


@dataclass(frozen=True)
class Rate:
    """Work each second, where a workload is judged by something other than one batch."""

    value: float
    low: float
    high: float
    spent_s: float  # on measuring it


@dataclass(frozen=True)
class Clocks:
    """Raw seconds."""

    single_s: Array  # for each query sent alone
    batch_s: Array  # for each repeat of the batch
    probe_s: Array  # for each repeat of a shorter batch, which shows the noise where the batch is too long to repeat
    cpu_per_wall: float
    busy: bool
    rate: Rate | None = None
    batch_size: int = 0  # where its phase keeps only some of the answers


@dataclass
class Phase:
    """Queries answered by an index in one state. Plain search has one phase."""

    first_query: int
    ids: Array
    single_ids: Array
    clocks: Clocks
    # The true distance of each id. The parent adds them, so that every score can be worked out without the data.
    distances: Array = field(default_factory=lambda: np.empty((0, 0)))
    single_distances: Array = field(default_factory=lambda: np.empty((0, 0)))
    own: dict[str, Array] = field(default_factory=dict)  # any further raw values of a workload
    left_searches_running: bool = False  # so its worker must not measure anything else


@dataclass(frozen=True)
class Searched:
    """A hosted index's answer to one call."""

    ids: Array
    seconds: float
