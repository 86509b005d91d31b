"""The values that adapters propose, so that every library's knobs are swept alike."""

import math


def effort_ladder(rows: int, k: int) -> list[int]:
    """Lengths of a graph's candidate list to propose: from k up, short of a quarter of the rows."""
    longer = [round(k * factor) for factor in (1.5, 2, 3, 5, 8, 13, 25, 60)]
    return sorted({k, *(effort for effort in longer if 4 * effort < rows)})


def list_count(rows: int, per_root: float) -> int:
    """The power of two nearest to `per_root` times √rows, but no more than leaves 16 rows to a list."""
    wanted = 2 ** round(math.log2(per_root * math.sqrt(rows)))
    return max(1, min(wanted, rows // 16))


def probe_ladder(lists: int) -> list[int]:
    """Numbers of lists to search: doubling, from a five-hundredth of them to half."""
    return sorted({max(1, lists >> halvings) for halvings in range(1, 10)})
