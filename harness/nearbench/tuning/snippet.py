"""The Python that builds the tuner's winner on every row of the source."""

from typing import Any

from nearbench.base.text import percent
from nearbench.results.code import nearbench_code
from nearbench.results.result import Measured
from nearbench.running.plan import Plan
from nearbench.workloads.filter import Filter


def _loading_lines(plan: Plan) -> list[str]:
    experiment = plan.experiment
    spec = experiment.dataset[0]
    data = plan.problems[0].source.data
    others: dict[str, Any] = {"holdout": 0 if data.is_held_out else spec.holdout, "seed": experiment.seed or None}
    if plan.workloads[0].tested_columns:
        others |= {"columns": data.columns, "attributes": spec.attributes}
    if spec.id or spec.qrels is not None:  # they keep a column of ids out of the coordinates
        others |= {key: getattr(spec, key) for key in ("attributes", "query_attributes", "id", "qrels")}
    return [
        f"data = nearbench.load_dataset({spec.as_arguments(**others)})",
        "vectors = data.vectors  # every row of the source, in order",
        "queries = vectors[:100]  # put your own queries here" if data.is_held_out else "queries = data.queries",
    ]


def _filter_lines(plan: Plan, workload: Filter, result: Measured) -> list[str]:
    if workload.where and not workload.depends_on_query:
        lines = [f"where = nearbench.rows_where(data, {workload.where!r})"]
    else:
        advice = "Each query has its own filter, so search once for each, with"
        if workload.keep:
            advice = f"It was tuned on filters that keep {percent(workload.keep)} of the rows. Make your own with"
        lines = [
            f"# {advice} where = nearbench.rows_where(data, ...).",
            "where = range(vectors.shape[0])  # this stand-in passes every row",
        ]
    if plan.description_of(result.point.index, result.point.settings).traits.takes_attributes:
        lines.append("# It was measured with the database's own filter. Given only rows, as here, it overfetches.")
    return lines


def winner_code(plan: Plan, result: Measured) -> str:
    lines = _loading_lines(plan)
    if isinstance(result.workload, Filter):
        lines += _filter_lines(plan, result.workload, result)
    return nearbench_code(result, plan.experiment.locate(result.point.index), lines)
