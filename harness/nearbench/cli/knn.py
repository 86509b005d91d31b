from typing import TYPE_CHECKING, Annotated

import typer

from nearbench.base.text import share
from nearbench.cli import flags
from nearbench.cli.terminal import show, show_code, show_table, show_written

if TYPE_CHECKING:
    from nearbench.results.study import Study


def knn(
    context: typer.Context,
    source: flags.Source,
    out: flags.Out = None,
    queries: flags.Queries = None,
    label: flags.Label = None,
    predict: Annotated[str | None, typer.Option(help="A file of new rows to label, in predictions.csv.")] = None,
    columns: flags.Columns = None,
    metric: flags.Metric = None,
    scaling: flags.Scaling = None,
    k: flags.K = None,
    threads: flags.Threads = None,
    task: flags.TaskName = None,
    weights: Annotated[str | None, typer.Option(help="uniform or distance.", show_default="both")] = None,
    folds: Annotated[int | None, typer.Option(show_default="5")] = None,
    repeats: Annotated[int | None, typer.Option(show_default="up to 10, on small data")] = None,
    index: Annotated[str | None, typer.Option(help="The index to search with.", show_default="the exact scan")] = None,
    param: flags.Params = None,
    pca: Annotated[int | None, typer.Option(help="Reduce to this many dimensions, inside each fold.")] = None,
    bits: flags.Bits = None,
    seed: flags.Seed = None,
) -> None:
    """Choose k, metric, vote and scaling by cross-validation; write knn.csv and report.html."""
    from nearbench.index.settings import Wrappers
    from nearbench.knn.study import run_study

    params = Wrappers(pca=pca or 0).as_params() | flags.params_from(param)
    finished = run_study(source, out, flags.options_from(context), params, predict)
    _show_study(finished.study)
    show_written(finished.files)


def _show_study(study: Study) -> None:
    from nearbench.report.study import CLASS_HEADER, class_scores, headline

    table = study.table.sort_values(["chosen", "cv_score"], ascending=False, kind="stable")
    rows = []
    for best in table.drop_duplicates(["scaling", "metric"]).itertuples():
        tied = "yes" if best.tied_with_best else "no"
        rows.append(
            [best.scaling, best.metric, best.weights, str(best.k), share(best.cv_score), share(best.cv_std), tied]
        )
    score = "accuracy" if study.classes else "R²"
    show("The best k and vote for each scaling and metric", bold=True)
    show_table(["scaling", "metric", "vote", "k", score, "std", "as good as the best"], rows, text_columns=3)
    if scores := class_scores(study):
        show()
        show_table([name.lower() for name in CLASS_HEADER], scores)
    show()
    show(headline(study), bold=True)
    if study.code:
        show()
        show_code(study.code)
