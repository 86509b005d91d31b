"""The report of a kNN study."""

import io
from typing import Any

import numpy as np
import pandas as pd

from nearbench.base.arrays import Array
from nearbench.base.intervals import share_interval
from nearbench.base.record import Record
from nearbench.base.text import figure, printable, share
from nearbench.report.charts import PALETTE, Spec, chart, number_axis
from nearbench.report.document import Block, Charts, Heading, Picture, Table, Text
from nearbench.results.ranking import point_name

_MOST_CLASSES_DRAWN = 30


def headline(study: Record) -> str:
    table = pd.DataFrame(study.facts["table"])
    best = table[table["chosen"]].iloc[0]
    choice = (
        f"Choose k = {best['k']}, {best['metric']} distance, a {best['weights']} vote and scaling {best['scaling']}."
    )
    tested = "actual" in study.arrays
    if study.facts["classes"] is None:
        scores = (
            f"Cross-validated: RMSE {figure(best['cv_rmse'])}, MAE {figure(best['cv_mae'])}, R² {best['cv_score']:.3f}."
        )
        if tested:
            scores += (
                f" Held out: RMSE {figure(best['test_rmse'])}, MAE "
                f"{figure(best['test_mae'])}, R² {best['test_score']:.3f}."
            )
    else:
        scores = f"Cross-validated accuracy: {best['cv_score']:.2%}."
        if tested:
            right = study.arrays["predicted"] == study.arrays["actual"]
            scores += " Held out: {:,} of {:,} right, {:.2%} (95% interval {:.2%} to {:.2%}).".format(
                right.sum(), len(right), *share_interval(right)
            )
    return (
        f"{choice} {scores} {table['tied_with_best'].sum() - 1} of the other "
        f"{len(table) - 1} settings cannot be told from it."
    )


def _curves(rows: list[dict[str, Any]], error: str) -> Spec:
    """Lines with a band of one standard deviation over the folds."""
    x, y = number_axis("k", "k", log=True), number_axis("error", error)
    x["axis"] = {"values": sorted({row["k"] for row in rows}), "labelOverlap": True}
    colours = [PALETTE[place] for place in (1, 7, 2, 3, 0)]
    colour = {"field": "curve", "type": "nominal", "sort": None, "scale": {"range": colours}}
    tips = [{"field": "curve"}, {"field": "k"}, {"field": "error", "format": ".4~r"}]
    band = {"x": x, "y": y | {"field": "low"}, "y2": {"field": "high"}, "color": colour}
    layers: list[Spec] = [
        {"mark": {"type": "area", "opacity": 0.15}, "encoding": band},
        {
            "mark": {"type": "line", "point": True},
            "encoding": {"x": x, "y": y, "color": colour, "tooltip": tips},
        },
    ]
    spec = chart(layers, 300, data={"values": rows})
    spec["config"]["legend"]["symbolOpacity"] = 1
    return spec


def _error_charts(table: pd.DataFrame, classifying: bool) -> Charts:
    best = table[table["chosen"]].iloc[0]

    def curve(name: str, prefix: str, **changed: str) -> list[dict[str, Any]]:
        fixed = {key: best[key] for key in ("scaling", "metric", "weights")} | changed
        rows = table[(table[list(fixed)] == pd.Series(fixed)).all(axis=1)].rename(columns={"cv_std": "cv_score_std"})
        column = f"{prefix}_{'score' if classifying else 'rmse'}"
        errors = 1 - rows[column] if classifying else rows[column]
        return [
            {"curve": name, "k": k, "error": error, "low": max(0, error - spread), "high": error + spread}
            for k, error, spread in zip(rows["k"], errors, rows[f"{column}_std"], strict=True)
        ]

    # Under a distance vote each training row outvotes all its neighbours, and the error is always 0.
    vote, error = (
        "uniform" if "uniform" in set(table["weights"]) else best["weights"],
        "Error rate" if classifying else "RMSE",
    )
    both = curve("validation", "cv", weights=vote) + curve("training", "train", weights=vote)
    specs = {f"Training and validation error against k ({vote} vote)": _curves(both, error)}
    for key, name in (("scaling", "scaling"), ("metric", "metric"), ("weights", "vote")):
        if table[key].nunique() > 1:
            rows = [row for value in table[key].unique() for row in curve(value, "cv", **{key: value})]
            specs[f"Validation error by {name}"] = _curves(rows, error)
    return Charts(specs)


def _confusion(classes: list[str], predicted: Array, actual: Array) -> Block:
    names = [*map(printable, classes), "(none)"]
    pairs, counts = np.unique(np.column_stack([actual, predicted]), axis=0, return_counts=True)
    cells = [
        {"actual": names[a], "predicted": names[p], "queries": int(n)} for (a, p), n in zip(pairs, counts, strict=True)
    ]
    if len(classes) > _MOST_CLASSES_DRAWN:
        mistakes = sorted(
            (cell for cell in cells if cell["actual"] != cell["predicted"]), key=lambda cell: -cell["queries"]
        )
        return Table(
            ["Actual", "Predicted", "Queries"],
            [[c["actual"], c["predicted"], (c["queries"],) * 2] for c in mistakes[:30]],
        )
    domain = {"domain": names[: len(classes) + bool((predicted < 0).any())]}
    place = {
        "x": {
            "field": "predicted",
            "type": "nominal",
            "title": "Predicted",
            "scale": domain,
            "axis": {"labelAngle": -30 * (max(map(len, classes)) > 6)},
        },
        "y": {"field": "actual", "type": "nominal", "title": "Actual", "scale": domain},
    }
    shade = {
        "field": "queries",
        "type": "quantitative",
        "scale": {"type": "sqrt", "domainMin": 0, "range": ["#f2f7fb", "#6db1dc"]},
        "legend": None,
    }
    layers: list[Spec] = [
        {"mark": {"type": "rect", "tooltip": True}, "encoding": place | {"color": shade}},
        {"mark": "text", "encoding": place | {"text": {"field": "queries"}}},
    ]
    return Charts({"Confusion matrix of the held-out queries": chart(layers, 340, data={"values": cells})})


def _mistakes_picture(images: Array, captions: list[list[str]]) -> bytes:
    from PIL import Image, ImageDraw

    side, line, per_row = 56, 16, max(1, 16 // (images.shape[1] + 1))
    shades = 255 - (images.astype(float) - images.min()) * 255 / max(float(images.max()) - float(images.min()), 1e-30)
    width = (images.shape[1] + 1) * (side + 4)
    sheet = Image.new("L", (per_row * width, -(-len(images) // per_row) * (side + line + 10)), 255)
    pen = ImageDraw.Draw(sheet)
    for number, (row, texts) in enumerate(zip(shades.astype(np.uint8), captions, strict=True)):
        top = number // per_row * (side + line + 10)
        for place, (pixels, text) in enumerate(zip(row, texts, strict=True)):
            left = number % per_row * width + place * (side + 4) + 10 * (place > 0)
            sheet.paste(Image.fromarray(pixels).resize((side, side), Image.Resampling.NEAREST), (left, top))
            pen.rectangle((left, top, left + side, top + side), outline=0 if place == 0 else 210)
            pen.text((left + 2, top + side + 2), text[:10], fill=0)
    buffer = io.BytesIO()
    sheet.save(buffer, "PNG")
    return buffer.getvalue()


def study_blocks(study: Record) -> list[Block]:
    facts, arrays, table = study.facts, study.arrays, pd.DataFrame(study.facts["table"])
    classes = facts["classes"]
    repeated = f", repeated {facts['repeats']} times," if facts["repeats"] > 1 else ""
    method = (
        f"{facts['folds']}-fold cross-validation{repeated} on the base rows, with "
        f"{point_name(facts['index'], facts['params'])}."
    )
    blocks: list[Block] = [
        Text(facts["summary"]),
        Heading("The kNN study"),
        Text(headline(study), strong=True),
        Text(" ".join([method, *facts["notes"]])),
        Text(
            "A gap between training and validation error at small k is variance; a rise in both at large k is "
            "bias. Bands are one standard deviation over the folds; settings not shown are the chosen ones."
        ),
        _error_charts(table, classes is not None),
    ]
    if classes and "actual" in arrays:
        blocks += [Heading("Confusion"), _confusion(classes, arrays["predicted"], arrays["actual"])]
    if "images" in arrays:
        captions = [
            [
                f"{classes[arrays['actual'][query]]} as {classes[arrays['predicted'][query]]}",
                *(classes[c] for c in near),
            ]
            for query, near in zip(arrays["mistakes"], arrays["image_classes"], strict=True)
        ]
        blocks += [
            Heading("The worst mistakes"),
            Text("Each framed query, with its class and the one predicted, stands beside its nearest neighbours."),
            Picture("The worst mistakes", _mistakes_picture(arrays["images"], captions)),
        ]
    tied = table[table["tied_with_best"]].sort_values("cv_score", ascending=False, kind="stable").to_dict("records")
    rows: list[list[Any]] = [
        [
            row["scaling"],
            row["metric"],
            row["weights"],
            (row["k"], row["k"]),
            *((share(row[n]), row[n]) for n in ("cv_score", "cv_std")),
        ]
        for row in tied
    ]
    header = ["Scaling", "Metric", "Vote", "k", "Accuracy" if classes else "R²", "Standard deviation"]
    return [
        *blocks,
        Heading("Settings that cannot be told from the best"),
        Table(header, rows, sortable=True),
    ]
