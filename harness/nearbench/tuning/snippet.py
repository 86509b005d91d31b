"""The Python that builds the tuner's winner on every row of the source."""

from typing import Any

from nearbench.results.code import building_lines
from nearbench.results.result import Measured
from nearbench.running.blas import KERNEL_VARIABLE
from nearbench.running.plan import Plan
from nearbench.workloads.filter import Filter
from nearbench.workloads.load import Load
from nearbench.workloads.updates import REBUILT, UPDATE_METHOD, Updates


def winner_code(plan: Plan, result: Measured) -> str:
    winner = result.point
    experiment = plan.experiment
    is_held_out = plan.problems[0].source.data.is_held_out
    lines = []
    if kernel := result.software.blas_kernel:
        lines += [
            "import os",
            "# It was measured so. Without this line, its BLAS picks a far slower kernel for this CPU.",
            f"os.environ[{KERNEL_VARIABLE!r}] = {kernel!r}",
        ]
    lines.append("import nearbench")
    spec = experiment.dataset[0]
    workload = plan.workloads[0]
    data = plan.problems[0].source.data
    others: dict[str, Any] = {"holdout": 0 if is_held_out else spec.holdout, "seed": experiment.seed or None}
    if workload.tested_columns:
        others |= {"columns": data.columns, "attributes": spec.attributes}
    if spec.id or spec.qrels is not None:  # they keep a column of ids out of the coordinates
        others |= {key: getattr(spec, key) for key in ("attributes", "query_attributes", "id", "qrels")}
    loading = spec.as_arguments(**others)
    lines.append(f"data = nearbench.load_dataset({loading})")
    if is_held_out:
        lines.append("data.queries = data.vectors[:100]  # put your own queries here")
    lines += building_lines(winner, experiment.locate(winner.index), "data.vectors")
    search = f"index.search(data.queries, k={winner.k})"
    if isinstance(workload, Updates) and result.answers.own[UPDATE_METHOD] == REBUILT:
        lines.append("# It was measured with a new build after each change, for it cannot make them itself.")
    elif isinstance(workload, Updates):
        lines.insert(len(lines) - 1, "index.expect_updates(len(data.vectors))  # the most rows that will be live")
        lines.append("# To change it: index.delete(ids), and index.insert(ids, vectors) with ids that count on.")
    if isinstance(workload, Load):
        lines.append("client = index.client()  # one for each thread")
        search = search.replace("index", "client")
    if isinstance(workload, Filter):
        if workload.where and not workload.depends_on_query:
            lines.insert(len(lines) - 2, f"where = nearbench.rows_where(data, {workload.where!r})")
        else:
            lines.append("# This passes every row. Put yours here, with one call for each distinct filter.")
            lines.append("where = range(len(data.vectors))")
        if plan.description_of(winner.index, winner.settings).traits.takes_attributes:
            lines.append("# It was measured with the database's own filter. Given only rows, as here, it overfetches.")
        lines.append("prepared = index.prepare_filter(where)  # keep it for every search under this filter")
        search = f"index.search_where(data.queries, {winner.k}, prepared)"
    return "\n".join([*lines, f"ids = {search}  # row numbers of the source, from 0"])
