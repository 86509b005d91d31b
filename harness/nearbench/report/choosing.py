"""`nearbench.best`: the winner among stored results, under the caller's limits."""

from dataclasses import dataclass, fields
from pathlib import Path

from nearbench.base.errors import InputError
from nearbench.base.text import listed
from nearbench.index.protocol import Settings
from nearbench.index.registry import anchored
from nearbench.report.advice import answer
from nearbench.report.groups import Group, groups_of
from nearbench.report.notebook import as_html
from nearbench.results.code import code_for
from nearbench.results.goal import make_goal
from nearbench.results.point import PointId
from nearbench.results.ranking import USUAL_RECALL
from nearbench.results.table import Results, run_behind


@dataclass(frozen=True)
class Choice:
    """`nearbench.create(index, **params)` makes it. `index` is None if nothing meets the limits."""

    index: str | None
    params: Settings
    headline: str
    code: str = ""  # in the library's own calls, where its adapter gives them

    def _repr_html_(self) -> str:
        return as_html(self.headline, self.code)


def _check_one_question(groups: list[Group]) -> None:
    if len(groups) > 1:
        questions = [group.results[0].point.question for group in groups]
        names = [field.name for field in fields(PointId) if len({getattr(q, field.name) for q in questions}) > 1]
        raise InputError(
            f"these results differ in {listed(names) or 'machine'}, so they have no one winner; "
            "keep the rows of one, as in results[results.k == 10]"
        )


def best(
    results: Results,
    recall: float | None = None,
    *,
    accuracy: float | None = None,
    ndcg: float | None = None,
    max_memory: str | float | None = None,
    max_build: str | float | None = None,
    p99: str | None = None,
    objective: str = "throughput",
) -> Choice:
    """The best of `results` by `objective` within the limits, which are those of `tune`, as a report ranks them.

    `results` is a run's table, any of its rows, or its folder. With no limit on the answers, recall is 0.95.
    """
    if recall is None and accuracy is None and ndcg is None:
        recall = USUAL_RECALL
    goal = make_goal(objective, recall, accuracy, max_memory, max_build, ndcg, p99, caution=0)
    groups = groups_of([run_behind(results)])
    groups = [group for group in groups if group.measured] or groups[:1]
    if not groups:
        return Choice(None, {}, "No point was measured.")
    _check_one_question(groups)
    found = answer(groups[0], goal)
    if not found.choice:
        return Choice(None, {}, found.headline)
    point = found.choice.point
    return Choice(anchored(point.index, Path()), point.settings, found.headline, code_for(found.choice))
