"""The values that adapters propose, so that every library's knobs are swept alike."""

import math

from nearbench.index.protocol import Settings


def effort_ladder(rows: int, k: int) -> list[int]:
    """Lengths of a graph's candidate list to propose: from k up, short of a quarter of the rows."""
    longer = [round(k * factor) for factor in (1.5, 2, 3, 5, 8, 13, 25, 100)]
    return sorted({k, *(effort for effort in longer if 4 * effort < rows)})


def with_and_without_rerank(settings: list[Settings], k: int) -> list[Settings]:
    """So that every way of shrinking is tried alike."""
    return [each | reranking for each in settings for reranking in ({}, {"rerank": 4 * k, "rerank_on_disk": True})]


def list_count(rows: int, per_root: float) -> int:
    """The power of two nearest to `per_root` times √rows, but no more than leaves 16 rows to a list."""
    wanted = 2 ** round(math.log2(per_root * math.sqrt(rows)))
    return max(1, min(wanted, rows // 16))


def probe_ladder(lists: int) -> list[int]:
    """Numbers of lists to search: doubling, from a 256th of them to all."""
    return sorted(set(_probe_rungs(lists)))


def _probe_rungs(lists: int) -> list[int]:
    return [max(1, lists >> halvings) for halvings in range(8, -1, -1)]


def probes_by_depth(lists: int, depths: tuple[int, int, int, int]) -> list[tuple[list[int], int]]:
    """For an index that also re-ranks: each of four rising depths, with the numbers of lists that suit it.

    A deep re-ranking of few lists is wasted, and so is a shallow one of many. Leaving those out halves the points.
    """
    rungs = _probe_rungs(lists)
    windows = rungs[:5], rungs[2:6], rungs[4:8], rungs[6:]
    return [(sorted(set(window)), depth) for window, depth in zip(windows, depths, strict=True)]
