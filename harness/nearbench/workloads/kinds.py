"""The workloads, by kind. Each registers itself by standing in a module of this folder."""

import importlib
import pkgutil
from functools import cache
from pathlib import Path

from nearbench.workloads.workload import Workload


@cache
def _import_every_module() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        importlib.import_module(f"{__package__}.{module.name}")


def workload_kinds() -> dict[str, type[Workload]]:
    _import_every_module()
    return {workload.kind: workload for workload in Workload.__subclasses__()}
