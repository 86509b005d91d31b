"""The running top k: a max-heap ordered by distance, then id, so that ties go to the lowest id.

A heap is one row of a `distances` array and of an `ids` array. It starts full of (inf, -1), and its
root is the k-th best so far. Its width is padded to whole SIMD groups with entries at -inf, which
nothing displaces. A narrow heap is kept fully sorted, worst first: shifting it in registers takes
no branch, and mispredicted branches are most of what sifting costs.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from nearbench.base.arrays import Array
from nearbench.kernels.compile import inlined, kernel, splat
from nearbench.kernels.tile import REGISTER_BYTES

_GROUP = 8
# Shifting and sifting measured level at about these widths, with AVX-512 and with AVX2.
_WIDEST_SORTED = 640 if REGISTER_BYTES == 64 else 40


def heap_width(k: int) -> int:
    return k + -k % _GROUP


def empty_heaps(*shape: int) -> tuple[Array, Array]:
    """Heaps for the last number of `shape`, k. Once sorted, their last k columns are the answer."""
    *outer, k = shape
    ids, distances = np.empty((*outer, heap_width(k)), np.int64), np.empty((*outer, heap_width(k)))
    ids.fill(-1)
    distances.fill(np.inf)
    distances[..., k:] = -np.inf
    return ids, distances


@inlined
def empty_heap(ids: Array, distances: Array, k: int) -> None:
    for slot in range(len(ids)):
        ids[slot] = -1
        distances[slot] = np.inf if slot < k else -np.inf


@intrinsic
def _shift_in(_: Any, ids: Any, distances: Any, row: Any, distance: Any) -> Any:
    """Entries worse than the newcomer move up one slot, and the root drops out. `ids` may be None."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        order = (1,) if ids is types.none else (1, 0)
        arrays = [context.make_array(signature.args[n])(context, builder, values[n]) for n in order]
        newcomer = [splat(builder, values[n + 2], _GROUP) for n in order]
        starts = [builder.bitcast(a.data, new.type.as_pointer()) for a, new in zip(arrays, newcomer, strict=True)]
        next_lanes = ir.Constant(ir.VectorType(cgutils.int32_t, _GROUP), list(range(1, _GROUP + 1)))

        def worse(entry: list[Any]) -> Any:
            farther = builder.fcmp_ordered(">", entry[0], newcomer[0])
            if len(entry) == 1:
                return farther
            later = builder.icmp_signed(">", entry[1], newcomer[1])
            return builder.or_(farther, builder.and_(builder.fcmp_ordered("==", entry[0], newcomer[0]), later))

        def load(group: Any) -> list[Any]:
            return [builder.load(builder.gep(start, [group]), align=8) for start in starts]

        def shift(group: Any, beyond: list[Any]) -> None:
            here = load(group)
            following = [builder.shuffle_vector(a, b, next_lanes) for a, b in zip(here, beyond, strict=True)]
            moves, displaced = worse(following), worse(here)
            for start, old, new, moved in zip(starts, here, newcomer, following, strict=True):
                value = builder.select(moves, moved, builder.select(displaced, new, old))
                builder.store(value, builder.gep(start, [group]), align=8)

        one = arrays[0].nitems.type(1)
        last = builder.sub(builder.udiv(arrays[0].nitems, one.type(_GROUP)), one)
        with cgutils.for_range(builder, last) as loop:
            shift(loop.index, load(builder.add(loop.index, one)))
        shift(last, newcomer)

    return types.void(ids, distances, types.int64, types.float64), emit


@inlined
def _after(distance: float, row: int, other_distance: float, other_row: int) -> bool:
    return (distance > other_distance) | ((distance == other_distance) & (row > other_row))


@inlined
def _sink(ids: Array, distances: Array, size: int, row: int, distance: float) -> None:
    # Unsigned, or numba tests every index for wrap-around.
    one, slot, child, end = np.uint64(1), np.uint64(0), np.uint64(1), np.uint64(size)
    while child < end:
        sibling = min(child + one, end - one)
        child += np.uint64(_after(distances[sibling], ids[sibling], distances[child], ids[child]))
        if not _after(distances[child], ids[child], distance, row):
            break
        ids[slot], distances[slot] = ids[child], distances[child]
        slot, child = child, child + child + one
    ids[slot], distances[slot] = row, distance


@inlined
def offer(ids: Array, distances: Array, row: int, distance: float) -> None:
    if len(ids) <= _WIDEST_SORTED:
        _shift_in(ids, distances, row, distance)
    elif _after(distances[0], ids[0], distance, row):
        _sink(ids, distances, len(ids), row, distance)


@inlined
def offer_bound(bounds: Array, bound: float) -> None:
    """`offer` for a heap that needs no ids."""
    if len(bounds) <= _WIDEST_SORTED:
        _shift_in(None, bounds, 0, bound)
    elif bound < bounds[0]:
        _sink(bounds, bounds, len(bounds), bound, bound)


@inlined
def sort_heap(ids: Array, distances: Array) -> None:
    width = len(ids)
    if width <= _WIDEST_SORTED:
        for slot in range(width // 2):
            mirror = np.uint64(width - 1 - slot)
            ids[slot], ids[mirror] = ids[mirror], ids[slot]
            distances[slot], distances[mirror] = distances[mirror], distances[slot]
        return
    for last in range(width - 1, 0, -1):
        row, distance = ids[last], distances[last]
        ids[last], distances[last] = ids[0], distances[0]
        _sink(ids, distances, last, row, distance)


@inlined
def copy_last(heap: Array, answer: Array) -> None:
    """The k best of a sorted heap."""
    for slot in range(len(answer)):
        answer[slot] = heap[np.uint64(len(heap) - len(answer) + slot)]


@kernel
def merge_and_sort(ids: Array, distances: Array, start: int, stop: int) -> None:
    """Fold heaps of shape (parts, queries, width) into part 0, nearest first."""
    for query in range(start, stop):
        best_ids, best = ids[0, query], distances[0, query]
        for part in range(1, len(ids)):
            for slot in range(ids.shape[2]):
                if ids[part, query, slot] >= 0:
                    offer(best_ids, best, ids[part, query, slot], distances[part, query, slot])
        sort_heap(best_ids, best)
