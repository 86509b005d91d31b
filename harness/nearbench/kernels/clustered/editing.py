"""Changing the members of lists in place. A member that leaves frees its lane for the next that comes."""

import numpy as np

from nearbench.base.arrays import Array
from nearbench.kernels.clustered.lists import FIELDS, ID, OFFSET, Lists, Members, empty_panels, fill_slots
from nearbench.kernels.compile import kernel
from nearbench.kernels.tile import NARROW_PANEL_ROWS

GONE = -1
# When one list needs another panel, all lists get this many free lanes, so that few inserts move the panels.
_SPARE_LANES = 2


@kernel
def rename(lists: Lists, homes: Array, ids: Array, new_ids: Array) -> None:
    """The member `ids[n]` of the list `homes[n]` gets the id `new_ids[n]`, or leaves if that is GONE."""
    words = lists.panels.shape[1] - FIELDS
    floats = lists.panels.view(np.float32)
    for number in range(len(ids)):
        for panel in range(lists.starts[homes[number]], lists.starts[homes[number] + 1]):
            for lane in range(NARROW_PANEL_ROWS):
                if lists.panels[panel, words + ID, lane] == ids[number]:
                    if new_ids[number] == GONE:
                        floats[panel, words + OFFSET, lane] = np.inf
                    else:
                        lists.panels[panel, words + ID, lane] = new_ids[number]


@kernel
def _find_free_lanes(lists: Lists, homes: Array, slots: Array) -> None:
    """`homes` rise, and each has room."""
    offsets = lists.panels.view(np.float32)[:, lists.panels.shape[1] - FIELDS + OFFSET]
    slot = -1
    for number in range(len(homes)):
        slot = max(slot + 1, NARROW_PANEL_ROWS * lists.starts[homes[number]])
        while offsets[slot // NARROW_PANEL_ROWS, slot % NARROW_PANEL_ROWS] < np.inf:
            slot += 1
        slots[number] = slot


def _with_room(lists: Lists, sizes: Array, is_empty: Array) -> Lists:
    """For lists of these sizes. Those that are empty give up their panels."""
    kept = np.where(is_empty, 0, np.diff(lists.starts))
    lanes = np.maximum(NARROW_PANEL_ROWS * kept, np.where(sizes > 0, sizes + _SPARE_LANES, 0))
    starts, panels = empty_panels(lanes, lists.centres.shape[1])
    within = np.arange(kept.sum()) - np.repeat(kept.cumsum() - kept, kept)
    sources = np.repeat(lists.starts[:-1], kept) + within
    _copy_panels(lists.panels, sources, panels, np.repeat(starts[:-1], kept) + within)
    return lists._replace(starts=starts, panels=panels)


@kernel
def _copy_panels(panels: Array, sources: Array, new_panels: Array, targets: Array) -> None:
    for number in range(len(sources)):
        source = panels[sources[number]]
        target = new_panels[targets[number]]
        for word in range(len(source)):
            for lane in range(NARROW_PANEL_ROWS):
                target[word, lane] = source[word, lane]


def with_new_members(
    lists: Lists, sizes: Array, points: Array, biases: Array, first_id: int, cells: Array, threads: int
) -> Lists:
    """Put each point in the lists of its row of `cells`, but for those that are GONE. It updates `sizes`."""
    numbers, sides = np.nonzero(cells != GONE)
    homes = cells[numbers, sides].astype(np.int64)
    order = np.argsort(homes, kind="stable")
    members = Members(numbers[order], homes[order], np.empty(len(homes), np.int64))
    is_empty = sizes == 0
    np.add.at(sizes, homes, 1)
    if (sizes[homes] > NARROW_PANEL_ROWS * (lists.starts[homes + 1] - lists.starts[homes])).any():
        lists = _with_room(lists, sizes, is_empty)
    _find_free_lanes(lists, members.homes, members.slots)
    fill_slots(lists, members, points, biases, first_id, threads)
    return lists
