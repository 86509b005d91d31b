"""The functions that run on a Dask worker."""

from dataclasses import replace
from pathlib import Path

from nearbench.base.cache import cache_folder
from nearbench.base.errors import Failure
from nearbench.base.record import encode
from nearbench.running.machine import host_name
from nearbench.running.session import Session
from nearbench.worker.job import Job
from nearbench.worker.step import Step


def _shipped(name: str) -> Path:
    return cache_folder(f"cluster/{host_name()}") / name


def has_file(name: str) -> bool:
    return _shipped(name).exists()


def write_piece(name: str, offset: int, piece: bytes) -> None:
    partial = _shipped(f"{name}.partial")
    partial.touch()
    with partial.open("r+b") as file:
        file.seek(offset)
        file.write(piece)


def finish_file(name: str) -> None:
    """A file gets its name only after its last piece."""
    _shipped(f"{name}.partial").replace(_shipped(name))


def remove_files(names: list[str]) -> None:
    for name in names:
        _shipped(name).unlink(missing_ok=True)
        _shipped(f"{name}.partial").unlink(missing_ok=True)


def _stop_if_cancelled() -> None:
    """Dask cannot interrupt a task, but it marks one whose client has cancelled it or has gone."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks.get(worker.get_current_task())
    if task is None or task.state == "cancelled":
        raise Failure("the job was cancelled")


def with_shipped_adapter(job: Job, adapter: str | None) -> Job:
    return replace(job, index=f"{_shipped(adapter)}:{job.index.rpartition(':')[2]}") if adapter else job


def run_job(job: Job, steps: list[Step], inputs: str, adapter: str | None) -> list[bytes]:
    """An encoded outcome for each step."""
    job = with_shipped_adapter(job, adapter)
    with _shipped(inputs).open("rb") as file, Session(job, file, on_wait=_stop_if_cancelled) as session:
        return [encode(outcome) for outcome in session.measure(steps)]
