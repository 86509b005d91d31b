"""The section on smaller vectors. It takes only scans of every row, so that all of a loss is the shrinking's."""

from dataclasses import replace

from nearbench.base.text import share, size
from nearbench.report.blocks import NO_FIGURE, Block, Cell, Charts, Heading, Number, PointName, Table, Tag, Text
from nearbench.report.groups import QUALITY_NAMES, Group
from nearbench.report.painting import Painter, naming
from nearbench.report.styles import WHITE, plain_styles
from nearbench.report.texts import memory_text, ndcg_texts, quality_text
from nearbench.report.vega import number_axis
from nearbench.results.result import Measured

TITLE = "What does shrinking cost?"
_PRECISIONS = {32: "full precision", 16: "half precision"}
_GOOD_RECALL = 0.95


def _method(result: Measured) -> str:
    reductions = result.point.wrappers.reductions
    bits = result.build.scan_bits
    is_rounded = bits < 32 and not reductions.binary
    precision = [_PRECISIONS.get(bits, f"{bits} bits")] if is_rounded or not reductions else []
    return " + ".join([*reductions.names, *precision])


def _form(result: Measured) -> str:
    reductions = result.point.wrappers.reductions
    kept = f", {result.build.scan_columns} dimensions" if reductions.pca or reductions.truncate else ""
    return _method(result) + kept


def _vector_bytes(result: Measured) -> int:
    return -(-result.build.scan_bits * result.build.scan_columns // 8)


def _scans(group: Group) -> list[Measured]:
    """One for each form and depth of re-ranking, the largest first."""
    chosen: dict[tuple[str, int, bool], Measured] = {}
    for result in sorted(group.measured, key=lambda result: -result.speed.qps.value):
        wrappers = result.point.wrappers
        if result.build.scan_bits and result.point.workload == "search":
            chosen.setdefault((_form(result), wrappers.rerank, wrappers.rerank_on_disk), result)
    return [chosen[key] for key in sorted(chosen, key=lambda key: (-_vector_bytes(chosen[key]), *key))]


NDCG_FIGURES = ["nDCG", "Against exact"]


def ndcg_cells(result: Measured) -> list[Cell]:
    relevance = result.answers.relevance
    if not relevance:
        return [NO_FIGURE, NO_FIGURE]
    score, gap = ndcg_texts(result)
    return [Number(score, relevance.ndcg.value), Number(gap, relevance.ndcg_diff.value)]


def disk_cell(result: Measured) -> Cell:
    disk_bytes = result.build.disk_bytes
    return Number(size(disk_bytes), disk_bytes) if disk_bytes else NO_FIGURE


def _table(group: Group, scans: list[Measured]) -> Table:
    quality = group.quality
    header = ["Vectors", "Bytes each", "Re-ranked", "Recall", *([QUALITY_NAMES[quality]] if quality else [])]
    if group.is_judged:
        header += NDCG_FIGURES
    rows = []
    for result in scans:
        rerank = result.point.wrappers.rerank
        build = result.build
        row: list[Cell] = [_form(result), Number(f"{_vector_bytes(result):,}", _vector_bytes(result))]
        row.append(Number(str(rerank), rerank) if rerank else NO_FIGURE)
        row.append(Number(share(result.answers.recall.value), result.answers.recall.value))
        if quality:
            row.append(Number(quality_text(result, quality)))
        if group.is_judged:
            row += ndcg_cells(result)
        row.append(Number(memory_text(result), build.index_bytes))
        rows.append([*row, disk_cell(result), PointName(group.name(result))])
    tags = [Tag(group.number(result)) for result in scans]
    return Table([*header, "Memory", "Disk", "Measured as"], rows, sortable=True, tags=tags)


def _finding(scans: list[Measured]) -> str:
    sentences = []
    for is_reranked, words in ((False, "Without re-ranking"), (True, "With re-ranking")):
        tried = [result for result in scans if bool(result.point.wrappers.rerank) == is_reranked]
        if good := [result for result in tried if result.answers.recall.value >= _GOOD_RECALL]:
            best = min(good, key=lambda result: (_vector_bytes(result), result.point.wrappers.rerank))
            depth = f" of the best {best.point.wrappers.rerank}" if is_reranked else ""
            sentences.append(
                f"{words}{depth}, the smallest vectors that keep recall {_GOOD_RECALL:g} take "
                f"{_vector_bytes(best):,} bytes ({_form(best)}; recall {share(best.answers.recall.value)})."
            )
        elif tried:
            sentences.append(f"{words}, none keeps recall {_GOOD_RECALL:g}.")
    return " ".join(sentences)


def _charts(group: Group, scans: list[Measured]) -> Charts:
    rows = []
    for result in scans:
        relevance = result.answers.relevance
        rows.append(
            naming(group, result)
            | {
                "method": _method(result) + (", re-ranked" if result.point.wrappers.rerank else ""),
                "Bytes": _vector_bytes(result),
                "Recall": round(result.answers.recall.value, 4),
                "Accuracy": round(result.answers.accuracy.value, 4) if group.quality == "accuracy" else None,
                "nDCG": round(relevance.ndcg.value, 4) if relevance else None,
            }
        )
    # A method keeps its colour and shape, and is hollow without re-ranking.
    styles = {}
    for method, style in plain_styles(list(map(_method, scans))).items():
        styles[method] = replace(style, fill=WHITE)
        styles[f"{method}, re-ranked"] = style
    painter = Painter(styles, rows, "method")
    x = number_axis("Bytes", "Bytes for each vector", log=True)
    return Charts(
        {
            f"{name} against bytes for each vector": painter.chart(
                [painter.dots(x, number_axis(name, name), ["Index", "Bytes", name])], height=280, data={"values": rows}
            )
            for name in ("Recall", "Accuracy", "nDCG")
            if any(row[name] is not None for row in rows)
        }
    )


def shrinking_blocks(group: Group) -> list[Block]:
    """Nothing, unless some scan rounds or truncates its vectors. PCA alone has charts of its own."""
    scans = _scans(group)
    if group.results[0].point.metric == "hamming" or not set(map(_method, scans)) - {"full precision", "PCA"}:
        return []
    explanation = (
        "Each row scans all the vectors in that form, and is scored against the full-precision truth. Re-ranking "
        "scores that many candidates again on the originals, which it must keep in memory or on the disk. "
        "Memory is that of the whole index, as measured."
    )
    heading = Heading(f"{TITLE} {group.title}")
    return [heading, Text(_finding(scans), "lead"), _table(group, scans), Text(explanation), _charts(group, scans)]
