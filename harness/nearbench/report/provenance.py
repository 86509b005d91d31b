"""What a run was made with, and how to repeat it."""

from collections.abc import Iterable

from nearbench.base.text import size
from nearbench.report.blocks import Block, Code, Text
from nearbench.results.manifest import Tuning
from nearbench.results.scores import ScoredRun


def _distinct(items: Iterable[str]) -> str:
    return ", ".join(sorted(set(items) - {""})) or "none"


def _command(tuning: Tuning | None) -> str:
    if not tuning:
        return "nearbench run repeat.toml --out repeated"
    flags = "".join(f" --{limit.flag} {limit.value}" for limit in tuning.limits)
    return f"nearbench tune repeat.toml{flags} --out repeated"


def provenance(run: ScoredRun) -> list[Block]:
    blocks: list[Block] = []
    for machine in dict.fromkeys(result.machine for result in run.results):
        hardware = f"{machine.cpu}, {machine.cores} cores, {size(machine.memory_bytes)}, {machine.system}"
        blocks.append(Text(f"Machine {machine.id}: {hardware}."))
    software = [result.software for result in run.results]
    versions = _distinct(f"{name} {version}" for each in software for name, version in each.versions.items())
    blas = _distinct(kernel for each in software for kernel in each.blas.split("; "))
    return [
        *blocks,
        Text(f"Software: {versions}. BLAS: {blas}."),
        Code(
            run.manifest.experiment,
            f"Run at {run.manifest.started} from this experiment, whose paths start at the output folder:",
        ),
        Code(_command(run.manifest.tuning), "Save it in that folder as repeat.toml, and run this there:"),
    ]
