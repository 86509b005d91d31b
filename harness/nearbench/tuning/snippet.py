"""The Python that builds the tuner's winner on every row of the source."""

from nearbench.results.result import Measured
from nearbench.running.blas import KERNEL_VARIABLE
from nearbench.running.plan import Plan


def winner_code(plan: Plan, result: Measured) -> str:
    winner = result.point
    experiment = plan.experiment
    arguments = [repr(experiment.locate(winner.index))]
    arguments += [f"{name}={value!r}" for name, value in winner.settings.items()]
    is_held_out = plan.problems[0].source.data.is_held_out
    lines = []
    if kernel := result.software.blas_kernel:
        lines += [
            "import os",
            "# It was measured so. Without this line, its BLAS picks a far slower kernel for this CPU.",
            f"os.environ[{KERNEL_VARIABLE!r}] = {kernel!r}",
        ]
    lines.append("import nearbench")
    if winner.scaling != "none":
        lines.append("from nearbench.data.scaling import scaled")
    spec = experiment.dataset[0]
    loading = spec.as_arguments(holdout=0 if is_held_out else spec.holdout, seed=experiment.seed or None)
    lines.append(f"data = nearbench.load_dataset({loading})")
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
