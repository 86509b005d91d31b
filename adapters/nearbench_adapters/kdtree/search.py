"""Searching the tree.

A query's own leaf is scanned first, and in few dimensions that often settles it. If not, a walk from the
root goes to the nearer child first, and keeps the distance from the query to the current cell, updated
one column at a time. Leaves are scanned in float32, whose error in a sum of non-negative
terms is relative, so a slightly generous limit misses nothing. Rows that pass are measured again in
float64. Euclidean distances stay squared throughout.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic

from nearbench import Array, Vectors, aligned_zeros, kernels
from nearbench_adapters.kdtree.build import LANES, Tree

# The fields of a branch that waits on the stack. Node 0 stands for no branch: the entry only restores a gap.
NODE = 0
COLUMN = 1
GAP = 2
CELL_DISTANCE = 3
BRANCH_FIELDS = 4


# So many queries go down the tree together, so that none waits for its next node.
_ABREAST = 16


class Homes(NamedTuple):
    leaves: Array  # the node of each query's own leaf
    margins: Array  # the distance to that leaf's nearest wall


class Scratch(NamedTuple):
    gaps: Array  # for each column, the query's share of the distance to the current cell
    pending: Array  # (depth, BRANCH_FIELDS): the stack of far branches
    minima: Array  # each lane's least float32 distance in the first leaf
    exact: Array  # one block's float64 distances
    ids: Array  # the heap
    distances: Array


def new_scratch(tree: Tree, columns: int, k: int) -> Scratch:
    # Aligned, or a value read just after its vector was stored has to wait for the cache.
    minima, exact, ids, distances = aligned_zeros((4, max(LANES, kernels.heap_width(k))), np.float64)
    heap = ids[: kernels.heap_width(k)].view(np.int64), distances[: kernels.heap_width(k)]
    return Scratch(np.zeros(columns), np.empty((tree.depth + 2, BRANCH_FIELDS)), minima.view(np.float32), exact, *heap)


def _distances_in(precision: Any) -> Any:
    @intrinsic
    def within(_: Any, metric: Any, query: Any, block: Any, limit: Any, out: Any) -> Any:
        """A mask of the block's rows within `limit`. `out` may be None; else it gets their float64
        distances, or keeps each lane's least float32 one.
        """

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            number = values[0]
            most = values[3]
            target, stored = (context.make_array(signature.args[n])(context, builder, values[n]) for n in (1, 2))
            singles = ir.VectorType(ir.FloatType(), LANES)
            lanes = ir.VectorType(most.type, LANES)
            total = cgutils.alloca_once(builder, lanes)
            done = builder.append_basic_block()
            builder.store(ir.Constant(lanes, None), total)
            switch = builder.switch(number, done)
            for case in (kernels.EUCLIDEAN, kernels.MANHATTAN, kernels.CHEBYSHEV):
                block = builder.append_basic_block()
                switch.add_case(number.type(case), block)
                builder.position_at_end(block)
                with cgutils.for_range(builder, target.nitems) as loop:
                    address = builder.gep(builder.bitcast(stored.data, singles.as_pointer()), [loop.index])
                    column = builder.load(address, align=4)
                    value = builder.fpext(builder.load(builder.gep(target.data, [loop.index])), most.type)
                    operands = kernels.splat(builder, value, LANES), builder.fpext(column, lanes)
                    builder.store(kernels.fold_gap(builder, case, builder.load(total), *operands), total)
                builder.branch(done)
            builder.position_at_end(done)
            if out is not types.none:
                output = builder.bitcast(context.make_array(out)(context, builder, values[4]).data, lanes.as_pointer())
                result = builder.load(total)
                if precision is types.float32:
                    least = builder.load(output, align=4)
                    result = builder.select(builder.fcmp_ordered("<", result, least), result, least)
                builder.store(result, output, align=4)
            near = builder.fcmp_ordered("<=", builder.load(total), kernels.splat(builder, most, LANES))
            return builder.zext(builder.bitcast(near, ir.IntType(LANES)), number.type)

        return types.int64(types.int64, query, block, precision, out), emit

    return within


_roughly_within = _distances_in(types.float32)
_within = _distances_in(types.float64)


@intrinsic
def _kth_smallest(_: Any, values: Any, k: Any) -> Any:
    """Of LANES float32 values, by counting for each how many are smaller."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        singles = ir.VectorType(ir.FloatType(), LANES)
        counts = ir.VectorType(cgutils.int32_t, LANES)
        every = builder.load(builder.bitcast(data, singles.as_pointer()), align=4)
        # In floats, a count is one masked addition. Two tallies halve the wait for the last.
        tallies = [ir.Constant(singles, None)] * 2
        for lane in range(LANES):
            one = kernels.splat(builder, builder.load(builder.gep(data, [cgutils.int32_t(lane)])), LANES)
            tally = tallies[lane % 2]
            more = builder.fadd(tally, ir.Constant(singles, [1.0] * LANES))
            tallies[lane % 2] = builder.select(builder.fcmp_ordered("<", one, every), more, tally)
        early = builder.fcmp_ordered("<", builder.fadd(*tallies), kernels.splat(builder, arguments[1], LANES))
        # Distances are not negative, so their bits order as they do.
        bits = builder.select(early, builder.bitcast(every, counts), ir.Constant(counts, None))
        return builder.bitcast(
            kernels.call(builder, f"llvm.vector.reduce.smax.v{LANES}i32", counts.element, bits), singles.element
        )

    return types.float32(values, types.float32), emit


@kernels.inlined
def _term(metric: int, gap: float) -> float:
    return gap * gap if metric == kernels.EUCLIDEAN else abs(gap)


@kernels.inlined
def _generous(limit: float, columns: int) -> float:
    # The constant covers squares that float32 rounds as they underflow.
    return limit * (1 + 2e-7 * (columns + 4)) + 1e-37


@kernels.inlined
def _first_limit(metric: int, blocks: Array, query: Array, k: int, scratch: Scratch) -> float:
    """A bound on the k-th distance: the k-th smallest of each lane's minimum. It saves half of all offers."""
    minima = scratch.minima
    for lane in range(LANES):
        minima[lane] = np.inf
    for block in range(len(blocks)):
        _roughly_within(metric, query, blocks[block], 0.0, minima)
    return _generous(_kth_smallest(minima, k), len(query))


@kernels.inlined
def _scan_leaf(metric: int, blocks: Array, block_ids: Array, query: Array, limit: float, scratch: Scratch) -> None:
    ids = scratch.ids
    distances = scratch.distances
    rough_limit = np.float32(_generous(limit, len(query)))
    for block in range(len(blocks)):
        if _roughly_within(metric, query, blocks[block], rough_limit, None):
            kernels.prefetch(np.int64(block_ids[block].ctypes.data) + 64)
            kernels.prefetch(np.int64(block_ids[block].ctypes.data))
            mask = _within(metric, query, blocks[block], limit, scratch.exact)
            while mask:
                lane = np.uint64(kernels.lowest_bit(mask))
                mask &= mask - 1
                kernels.offer(ids, distances, np.int64(block_ids[block, lane]), scratch.exact[lane])
            limit = min(limit, distances[0])
            rough_limit = np.float32(_generous(limit, len(query)))


@kernels.kernel
def find_homes(tree: Tree, queries: Vectors, homes: Homes) -> None:
    for number in range(len(queries)):
        homes.leaves[number] = 0
        homes.margins[number] = np.inf
    for first in range(0, len(queries), _ABREAST):
        is_moving = True
        while is_moving:
            is_moving = False
            for number in range(np.uint64(first), np.uint64(min(first + _ABREAST, len(queries)))):
                node = tree.nodes[np.uint64(homes.leaves[number])]
                if node.child:
                    gap = np.float64(queries[number, np.uint32(node.column)]) - node.split
                    homes.leaves[number] = node.child + (gap >= 0)
                    homes.margins[number] = min(homes.margins[number], abs(gap))
                    is_moving = True


@kernels.inlined
def _walk(metric: int, tree: Tree, query: Array, scratch: Scratch) -> None:
    """Scan every leaf within reach but the query's own."""
    distances = scratch.distances
    gaps = scratch.gaps
    pending = scratch.pending
    for field in range(BRANCH_FIELDS):
        pending[0, field] = 0.0
    height = 1
    at_root = True
    while height:
        top = pending[height - 1]
        number = np.uint64(top[NODE])
        column = np.uint64(top[COLUMN])
        to_cell = top[CELL_DISTANCE]
        if not number and not at_root:
            gaps[column] = top[GAP]
            height -= 1
            continue
        if to_cell > distances[0] * (1 + 1e-12):
            height -= 1
            continue
        # The entry stays on the stack, to restore the gap once this branch is done.
        top[NODE] = 0.0
        top[GAP], gaps[column] = gaps[column], top[GAP]
        node = tree.nodes[number]
        while node.child:
            column = np.uint64(node.column)
            gap = _term(metric, np.float64(query[column]) - node.split)
            side = np.int64(query[column] >= node.split)
            to_far_cell = max(to_cell, gap) if metric == kernels.CHEBYSHEV else to_cell + (gap - gaps[column])
            far = pending[np.uint64(height)]
            far[NODE] = node.child + 1 - side
            far[COLUMN] = column
            far[GAP] = gap
            far[CELL_DISTANCE] = to_far_cell
            height += to_far_cell <= distances[0] * (1 + 1e-12)  # with no branch
            node = tree.nodes[np.uint64(node.child + side)]
        if not at_root:
            blocks = slice(node.start, node.stop)
            _scan_leaf(metric, tree.blocks[blocks], tree.ids[blocks], query, distances[0], scratch)
        at_root = False


@kernels.kernel
def search_tree(
    metric: int, tree: Tree, queries: Vectors, homes: Homes, order: Array, scratch: Scratch, answers: Array
) -> None:
    k = answers.shape[1]
    for position in range(len(order)):
        coming = order[min(position + 2, len(order) - 1)]
        kernels.prefetch(np.int64(queries[coming].ctypes.data))
        kernels.prefetch(np.int64(homes.leaves[coming:].ctypes.data))
        kernels.prefetch(np.int64(homes.margins[coming:].ctypes.data))
        kernels.fetch(answers[coming])
        number = np.uint64(order[position])
        query = queries[number]
        kernels.empty_heap(scratch.ids, scratch.distances, k)
        home = tree.nodes[np.uint64(homes.leaves[number])]
        blocks = tree.blocks[home.start : home.stop]
        limit = _first_limit(metric, blocks, query, k, scratch) if k <= LANES else np.inf
        _scan_leaf(metric, blocks, tree.ids[home.start : home.stop], query, limit, scratch)
        if _term(metric, homes.margins[number]) <= scratch.distances[0] * (1 + 1e-12):
            _walk(metric, tree, query, scratch)
        kernels.sort_heap(scratch.ids, scratch.distances)
        kernels.copy_last(scratch.ids, answers[number])
