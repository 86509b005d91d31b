"""`nearbench.show`: a run's verdict and its report, inside a notebook."""

import html
from dataclasses import dataclass

from nearbench.base.text import printable
from nearbench.report.advice import answer
from nearbench.report.comparison import comparison_blocks
from nearbench.report.document import to_html
from nearbench.report.groups import groups_of
from nearbench.results.scores import ScoredRun
from nearbench.results.table import Results, run_behind


def as_html(text: str, code: str = "") -> str:
    paragraph = f"<p>{html.escape(printable(text))}</p>"
    return f"{paragraph}<pre>{html.escape(code)}</pre>" if code else paragraph


@dataclass(frozen=True, repr=False)
class Shown:
    """A notebook draws it as the report, and any other place prints its verdicts."""

    run: ScoredRun

    def _verdicts(self) -> list[str]:
        if self.run.manifest.tuning:
            return [self.run.manifest.tuning.headline]
        return [f"{group.title}: {answer(group).headline}" for group in groups_of([self.run])]

    def __repr__(self) -> str:
        return "\n\n".join(map(printable, self._verdicts()))

    def _repr_html_(self) -> str:
        """The verdicts stand outside the frame too, for viewers that allow no frames."""
        page = to_html(f"nearbench: {self.run.manifest.title}", comparison_blocks([self.run])).decode()
        frame = (
            '<iframe title="nearbench report" sandbox="allow-scripts allow-forms allow-downloads" '
            f'style="width: 100%; height: 800px; border: 0" srcdoc="{html.escape(page)}"></iframe>'
        )
        return "".join(map(as_html, self._verdicts())) + frame


def show(results: Results) -> Shown:
    """As the last line of a notebook's cell, it shows the verdict and the charts of a run's table, rows or folder."""
    return Shown(run_behind(results))
