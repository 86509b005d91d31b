"""One point's figures in words."""

import math

from nearbench.base.text import figure, percent, share, size
from nearbench.report.groups import Quality, quality_of
from nearbench.results.result import Measured, Result
from nearbench.worker.job import MEMORY_RESOLUTION
from nearbench.workloads.filter import FILTER_MS, SHARE_SHORT


def speed_text(result: Measured, objective: str) -> str:
    if objective == "latency":
        return f"{figure(result.speed.latency_p50_ms.value)} ms"
    return result.workload.rate_text(result.speed.rate.value)


def memory_text(result: Measured) -> str:
    build = result.build
    return f"under {size(MEMORY_RESOLUTION)}" if build.is_too_small_to_measure else size(build.index_bytes)


def cost_text(result: Measured, objective: str) -> str:
    return memory_text(result) if objective == "memory" else speed_text(result, objective)


def ndcg_texts(result: Measured) -> tuple[str, str]:
    """The score, and its difference from exact search's."""
    relevance = result.answers.relevance
    if not relevance:
        return "–", "–"
    gap = relevance.ndcg_diff
    return share(relevance.ndcg.value), f"{gap.value:+.4f} ({gap.low:+.4f} to {gap.high:+.4f})"


def quality_text(result: Measured, quality: Quality) -> str:
    value = quality_of(result, quality)
    return share(value) if quality == "accuracy" else figure(value)


def filter_remarks(result: Measured) -> list[str]:
    if not result.is_filtered:
        return []
    own = result.answers.own
    parts = ["by overfetching" if result.is_overfetched else f"{figure(own[FILTER_MS])} ms to prepare a filter"]
    return [*parts, f"{percent(own[SHARE_SHORT])} of its answers short"] if own[SHARE_SHORT] else parts


def cautions_of(result: Measured) -> list[str]:
    cautions = result.workload.cautions(result.answers, result.speed.rate)
    return [*cautions, f"saving and loading it failed with {result.saving_error}"] if result.saving_error else cautions


def remarks(result: Result) -> str:
    if not isinstance(result, Measured):
        has_log = result.log and result.status != "unsupported"
        return f"{result.status}: {result.error}" + (f" (log: {result.log})" if has_log else "")
    notes = cautions_of(result)
    if result.speed.busy:
        notes.append("timed while the machine was busy")
    answers = result.answers
    if abs(answers.recall_single - answers.recall.value) > 0.05 + result.speed.n_latency_queries**-0.5:
        notes.append(f"recall {share(answers.recall_single)} when queries come one at a time")
    return "; ".join(notes)


def outline(result: Measured) -> str:
    """All that a choice rests on."""
    answers = result.answers
    recall = answers.recall
    parts = [f"recall {share(recall.value)}" + (f" (at least {share(recall.low)})" if recall.low < 1 else "")]
    if not math.isnan(answers.accuracy.value):
        parts.append(f"accuracy {share(answers.accuracy.value)}")
    if relevance := answers.relevance:
        kept = relevance.share
        parts.append(f"nDCG {share(relevance.ndcg.value)} ({share(kept.value)} of exact, at least {share(kept.low)})")
    parts += [
        speed_text(result, "throughput"),
        f"{speed_text(result, 'latency')} for a lone query (p99 {figure(result.speed.latency_p99_ms.value)} ms)",
        *filter_remarks(result),
        f"{memory_text(result)} of memory",
        f"built in {figure(result.build.build_s)} s",
    ]
    return ", ".join(parts)
