"""What a study's chosen setting got wrong on the held-out queries."""

import io

import numpy as np

from nearbench.base.arrays import Array
from nearbench.report.blocks import Block, Cell, Charts, Heading, Number, Picture, Pictures, Table, Text
from nearbench.report.vega import PALETTE, Spec, chart, number_axis
from nearbench.results.study import HeldOut, Mistakes

MOST_CLASSES = 30
_NO_VOTE = "(none)"
# With a longer name than this, the matrix heads its columns with numbers.
_SHORT_NAME = 6
_MOST_LISTED = 10
_MOST_DOTS = 2000
_SIDE = 56
_GAP = 4


def _commonest_mistakes(names: list[str], held_out: HeldOut) -> Table:
    is_wrong = held_out.actual != held_out.predicted
    pairs = np.column_stack([held_out.actual, held_out.predicted])[is_wrong]
    distinct, counts = np.unique(pairs, axis=0, return_counts=True)
    rows: list[list[Cell]] = []
    for place in np.argsort(-counts, kind="stable")[:MOST_CLASSES]:
        actual, predicted = distinct[place]
        rows.append([names[actual], names[predicted], Number(f"{counts[place]:,}")])
    return Table(["Actual", "Predicted", "Queries"], rows)


def _confusion_matrix(names: list[str], held_out: HeldOut) -> Table:
    """The last of `names` is for no vote."""
    counts = np.zeros((len(names) - 1, len(names)), int)
    np.add.at(counts, (held_out.actual, held_out.predicted), 1)
    if not counts[:, -1].any():
        counts = counts[:, :-1]
    headings = names
    if max(map(len, names)) > _SHORT_NAME:
        headings = [*map(str, range(1, len(names))), _NO_VOTE]
        names = [f"{number}. {name}" for number, name in enumerate(names, 1)]
    rows: list[list[Cell]] = []
    for name, row in zip(names, counts.tolist(), strict=False):
        rows.append([name, *(Number(f"{n:,}" if n else "", shade=(n / max(sum(row), 1)) ** 0.5) for n in row)])
    return Table(["Actual", *headings[: counts.shape[1]]], rows)


def _strip(shades: Array) -> bytes:
    """Images side by side, with a frame around the first."""
    from PIL import Image, ImageDraw

    strip = Image.new("L", (len(shades) * (_SIDE + _GAP), _SIDE), 255)
    for place, pixels in enumerate(shades):
        strip.paste(
            Image.fromarray(pixels).resize((_SIDE, _SIDE), Image.Resampling.NEAREST), (place * (_SIDE + _GAP), 0)
        )
    ImageDraw.Draw(strip).rectangle((0, 0, _SIDE - 1, _SIDE - 1), outline=0, width=2)
    buffer = io.BytesIO()
    strip.save(buffer, "PNG")
    return buffer.getvalue()


def _pictures(names: list[str], held_out: HeldOut, mistakes: Mistakes) -> Pictures:
    images = mistakes.images.astype(float)
    shades = (255 - (images - images.min()) * 255 / max(float(np.ptp(images)), 1e-30)).astype(np.uint8)
    pictures = []
    for query, neighbors, row in zip(mistakes.queries, mistakes.neighbor_classes, shades, strict=True):
        mistake = f"{names[held_out.actual[query]]} taken for {names[held_out.predicted[query]]}"
        pictures.append(Picture(f"{mistake}. Neighbours: {', '.join(names[each] for each in neighbors)}", _strip(row)))
    return Pictures(pictures)


def _of_classes(classes: list[str], held_out: HeldOut) -> list[Block]:
    names = [*classes, _NO_VOTE]
    blocks: list[Block] = [Heading("Confusion")]
    if len(classes) > MOST_CLASSES:
        blocks += [Text("The commonest mistakes on the held-out queries."), _commonest_mistakes(names, held_out)]
    else:
        explanation = "The held-out queries, with a row for each actual class and a column for each predicted one."
        blocks += [Text(explanation), _confusion_matrix(names, held_out)]
    if held_out.mistakes:
        blocks += [
            Heading("The worst mistakes"),
            Text("Each framed query stands beside its nearest neighbours."),
            _pictures(names, held_out, held_out.mistakes),
        ]
    return blocks


def _predicted_against_actual(actual: Array, predicted: Array) -> Spec:
    step = -(-len(actual) // _MOST_DOTS)
    pairs = zip(actual[::step].tolist(), predicted[::step].tolist(), strict=True)
    rows = [{"Actual": one, "Predicted": other} for one, other in pairs if np.isfinite(other)]
    x = number_axis("Actual", "Actual")
    y = number_axis("Predicted", "Predicted")
    tips = [{"field": name, "format": ",.6~r"} for name in ("Actual", "Predicted")]
    dots = {"type": "point", "filled": True, "color": PALETTE[1]}
    layers: list[Spec] = [
        {"mark": {"type": "line", "color": "#999"}, "encoding": {"x": x, "y": y | {"field": "Actual"}}},
        {"mark": dots, "encoding": {"x": x, "y": y, "tooltip": tips}},
    ]
    return chart(layers, 300, data={"values": rows})


def _of_a_quantity(held_out: HeldOut) -> list[Block]:
    errors = held_out.predicted - held_out.actual
    worst = np.argsort(-np.abs(errors), kind="stable")[:_MOST_LISTED]
    header = ["Actual", "Predicted", "Error"]
    rows: list[list[Cell]] = [
        [Number(f"{values[query]:,.6g}") for values in (held_out.actual, held_out.predicted, errors)] for query in worst
    ]
    if held_out.ids:
        header.insert(0, f"Query, by {held_out.ids.origin}")
        for row, name in zip(rows, held_out.ids.texts(worst), strict=True):
            row.insert(0, name)
    caption = "Predicted against actual, for the held-out queries; the line is a perfect prediction"
    return [
        Heading("The worst mistakes"),
        Charts({caption: _predicted_against_actual(held_out.actual, held_out.predicted)}),
        Table(header, rows),
    ]


def mistake_blocks(classes: list[str] | None, held_out: HeldOut) -> list[Block]:
    return _of_classes(classes, held_out) if classes else _of_a_quantity(held_out)
