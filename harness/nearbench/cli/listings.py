"""What `list`, `diff`, `knn` and `tune` print."""

from typing import TYPE_CHECKING, Any

from nearbench.base.record import Record
from nearbench.base.text import figure, share
from nearbench.cli.terminal import show, show_table

if TYPE_CHECKING:
    import pandas as pd


def show_catalog() -> None:
    from nearbench.data.builtin import BUILT_IN
    from nearbench.data.download import DOWNLOADS
    from nearbench.data.readers.formats import SUFFIXES
    from nearbench.index.registry import installed
    from nearbench.running.catalog import describe

    show("Datasets", bold=True)
    show_table(["name", "contents"], BUILT_IN.items(), text_columns=2)
    show()
    show(f"Downloaded on first use: {', '.join(DOWNLOADS)}")
    show()
    show(f"Files: {' '.join(SUFFIXES)}, and folders of Parquet shards or of MNIST's four files")
    show()
    show("Indexes (pca and rerank wrap any of them)", bold=True)
    rows = []
    for name, found in describe({name: [] for name in sorted(installed())}).items():
        lines = [found.problem[1] if found.problem else found.unknown or found.summary]
        for role, defaults in (("build", found.build), ("search", found.search)):
            lines += [f"{role}: {', '.join(f'{key}={value}' for key, value in defaults.items())}"] * bool(defaults)
        lines += [f"metrics: {', '.join(found.metrics)}"] * bool(found.metrics)
        rows += [[name * (position == 0), line] for position, line in enumerate(lines)]
    show_table(["name", "what it is and takes"], rows, text_columns=2)


def _change(row: dict[Any, Any]) -> list[str]:
    if row["measure"] == "recall":
        return [
            share(row["old"]),
            share(row["new"]),
            f"{row['change']:+.4f}",
            f"{row['low']:+.4f} to {row['high']:+.4f}",
        ]
    ratios = [f"{row[name]:.2f}" if row[name] < 1000 else ">999" for name in ("change", "low", "high")]
    return [figure(row["old"]), figure(row["new"]), f"{ratios[0]}x", f"{ratios[1]} to {ratios[2]}"]


def show_diff(changes: "pd.DataFrame") -> None:
    for _, rows in changes.groupby(["dataset", "scaling", "metric", "k", "threads", "name"], sort=False):
        records = rows.to_dict("records")
        first = records[0]
        title = "{name} on {dataset} ({metric}, scaling {scaling}, k = {k}, threads = {threads})".format(**first)
        if first["measure"] in ("point", "status"):
            show(
                f"{title}: {first['verdict']}{'; ' * bool(first['note'])}{first['note'][:400]}",
                bold=first["verdict"] == "regression",
            )
        else:
            show(title, bold=True)
            shown = [
                row
                for row in records
                if row["verdict"] != "same" or row["measure"] in ("recall", "qps", "latency_p50_ms")
            ]
            show_table(
                ["measure", "old", "new", "change", "95% interval", ""],
                [[r["measure"], *_change(r), r["verdict"]] for r in shown],
            )
            for note in filter(None, rows["note"]):
                show(f"! {note}")
        show()
    counts = changes["verdict"].value_counts()
    words = {"regression": "regressed", "better": "improved", "added": "points added", "gone": "points gone"}
    show(", ".join(f"{counts.get(verdict, 0)} {word}" for verdict, word in words.items()), bold=True)


def show_study(study: Record) -> None:
    import pandas as pd

    from nearbench.report.study import headline

    table = pd.DataFrame(study.facts["table"]).sort_values(["chosen", "cv_score"], ascending=False, kind="stable")
    best = table.drop_duplicates(["scaling", "metric"]).to_dict("records")
    show("The best k and vote for each scaling and metric", bold=True)
    show_table(
        [
            "scaling",
            "metric",
            "vote",
            "k",
            "accuracy" if study.facts["classes"] else "R²",
            "std",
            "as good as the best",
        ],
        [
            [
                r["scaling"],
                r["metric"],
                r["weights"],
                str(r["k"]),
                share(r["cv_score"]),
                share(r["cv_std"]),
                "yes" if r["tied_with_best"] else "no",
            ]
            for r in best
        ],
        text_columns=3,
    )
    show()
    show(headline(study), bold=True)


def show_tuned(headline: str, runners_up: list[str], code: str) -> None:
    show(headline, bold=True)
    if runners_up:
        show()
        show("Runners-up:")
    for place, line in enumerate(runners_up, 2):
        show(f"{place}. {line}")
    if code:
        print(f"\n{code}")  # not wrapped, so that it can be pasted
