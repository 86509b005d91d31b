"""The Python that builds the tuner's winner on every row of the source."""

from typing import Any

from nearbench.data.load import is_file, is_named
from nearbench.results.point import PointId
from nearbench.running.experiment import Experiment
from nearbench.running.plan import Plan


def winner_code(plan: Plan, winner: PointId) -> str:
    experiment = plan.experiment
    arguments = [repr(experiment.locate(winner.index))]
    arguments += [f"{name}={value!r}" for name, value in winner.settings.items()]
    is_held_out = plan.problems[0].source.data.is_held_out
    lines = ["import nearbench"]
    if winner.scaling != "none":
        lines.append("from nearbench.data.scaling import scaled")
    lines.append(f"data = nearbench.load_dataset({', '.join(_loading_arguments(experiment, is_held_out))})")
    if is_held_out:
        lines.append("data.queries = data.vectors[:100]  # put your own queries here")
    if winner.scaling != "none":
        lines.append(f"data.vectors, data.queries = scaled(data.vectors, data.queries, {winner.scaling!r})")
    lines += [
        f"index = nearbench.create({', '.join(arguments)})",
        f"index.build(data.vectors, {winner.metric!r}, threads={winner.threads})",
        f"ids = index.search(data.queries, k={winner.k})  # row numbers of the source, from 0",
    ]
    return "\n".join(lines)


def _loading_arguments(experiment: Experiment, is_held_out: bool) -> list[str]:
    """An array that came from Python goes by the name of its argument."""
    spec = experiment.dataset[0]

    def literal(name: str, value: Any) -> str:
        if name in spec.path_keys():
            return repr(str(value))
        return repr(value) if isinstance(value, str | int) or name == "columns" else name

    source = repr(str(spec.source)) if is_file(spec.source) or is_named(spec.source) else "source"
    given = {"queries": spec.queries, "label": spec.label, "columns": spec.columns}
    given["holdout"] = 0 if is_held_out else spec.holdout
    given["seed"] = experiment.seed or None
    return [source, *(f"{name}={literal(name, value)}" for name, value in given.items() if value is not None)]
