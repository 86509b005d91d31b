"""Searching the tree.

The walk goes to the nearer child first, and keeps the distance from the query to the current cell,
updated one column at a time. Leaves are scanned in float32, whose error in a sum of non-negative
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
        below = ir.Constant(counts, None)
        for lane in range(LANES):
            one = kernels.splat(builder, builder.load(builder.gep(data, [cgutils.int32_t(lane)])), LANES)
            below = builder.add(below, builder.zext(builder.fcmp_ordered("<", one, every), counts))
        early = builder.icmp_signed("<", below, kernels.splat(builder, arguments[1], LANES))
        # Distances are not negative, so their bits order as they do.
        bits = builder.select(early, builder.bitcast(every, counts), ir.Constant(counts, None))
        return builder.bitcast(
            kernels.call(builder, f"llvm.vector.reduce.smax.v{LANES}i32", counts.element, bits), singles.element
        )

    return types.float32(values, types.int32), emit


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
def find_homes(tree: Tree, queries: Vectors, homes: Array) -> None:
    for number in range(len(queries)):
        node = tree.nodes[0]
        while node.child:
            node = tree.nodes[np.uint64(node.child + (queries[number, np.uint32(node.column)] >= node.split))]
        homes[number] = node.start


@kernels.kernel
def search_tree(metric: int, tree: Tree, queries: Vectors, order: Array, scratch: Scratch, answers: Array) -> None:
    ids = scratch.ids
    distances = scratch.distances
    nodes = tree.nodes
    gaps = scratch.gaps
    pending = scratch.pending
    k = answers.shape[1]
    for position in range(len(order)):
        coming = order[min(position + 2, len(order) - 1)]
        kernels.prefetch(np.int64(queries[coming].ctypes.data))
        kernels.prefetch(np.int64(answers[coming].ctypes.data))
        query = queries[order[position]]
        for slot in range(len(ids)):
            ids[slot] = -1
            distances[slot] = np.inf if slot < k else -np.inf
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
            at_root = False
            node = nodes[number]
            while node.child:
                column = np.uint64(node.column)
                gap = _term(metric, np.float64(query[column]) - node.split)
                side = np.int64(query[column] >= node.split)
                to_far_cell = max(to_cell, gap) if metric == kernels.CHEBYSHEV else to_cell + (gap - gaps[column])
                far = pending[height]
                far[NODE] = node.child + 1 - side
                far[COLUMN] = column
                far[GAP] = gap
                far[CELL_DISTANCE] = to_far_cell
                height += to_far_cell <= distances[0] * (1 + 1e-12)  # with no branch
                node = nodes[np.uint64(node.child + side)]
            blocks = tree.blocks[node.start : node.stop]
            limit = distances[0]
            if k <= LANES and limit == np.inf:
                limit = _first_limit(metric, blocks, query, k, scratch)
            _scan_leaf(metric, blocks, tree.ids[node.start : node.stop], query, limit, scratch)
        kernels.sort_heap(ids, distances)
        answer = answers[order[position]]
        for slot in range(k):
            answer[slot] = ids[np.uint64(len(ids) - k + slot)]
