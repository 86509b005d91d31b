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

from nearbench.exact.compile import call, fold_gap, inlined, kernel, lowest_bit, prefetch, splat
from nearbench.exact.distance import CHEBYSHEV, EUCLIDEAN
from nearbench.exact.heap import offer, sort_heap
from nearbench.protocol import METRICS, Array, Vectors
from nearbench_adapters.kdtree.build import LANES, Tree


class Scratch(NamedTuple):
    gaps: Array  # for each column, the query's share of the distance to the current cell
    pending: Array  # a stack of (node, column, gap, distance to the cell); node 0 only restores a gap
    rough: Array
    minima: Array
    exact: Array


def new_scratch(tree: Tree, columns: int) -> Scratch:
    rough, minima = np.empty((2, LANES), np.float32)
    return Scratch(np.zeros(columns), np.empty((tree.depth + 2, 4)), rough, minima, np.empty(LANES))


def _distances_in(precision: Any) -> Any:
    @intrinsic
    def within(_: Any, metric: Any, query: Any, points: Any, first: Any, stride: Any, limit: Any, out: Any) -> Any:
        """Write the distances to the LANES rows from `points[first]` on; return a mask of those within `limit`."""

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            number, _query, _points, start, step, most, _out = values
            target, stored, output = (
                context.make_array(signature.args[n])(context, builder, values[n]) for n in (1, 2, 6)
            )
            singles, lanes = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(most.type, LANES)
            total, done = cgutils.alloca_once(builder, lanes), builder.append_basic_block()
            builder.store(ir.Constant(lanes, None), total)
            switch = builder.switch(number, done)
            for case, name in enumerate(METRICS[: CHEBYSHEV + 1]):
                block = builder.append_basic_block()
                switch.add_case(number.type(case), block)
                builder.position_at_end(block)
                with cgutils.for_range(builder, target.nitems) as loop:
                    address = builder.gep(stored.data, [builder.add(start, builder.mul(loop.index, step))])
                    column = builder.load(builder.bitcast(address, singles.as_pointer()), align=4)
                    value = builder.fpext(builder.load(builder.gep(target.data, [loop.index])), most.type)
                    operands = splat(builder, value, LANES), builder.fpext(column, lanes)
                    builder.store(fold_gap(builder, name, builder.load(total), *operands), total)
                builder.branch(done)
            builder.position_at_end(done)
            builder.store(builder.load(total), builder.bitcast(output.data, lanes.as_pointer()), align=4)
            near = builder.fcmp_ordered("<=", builder.load(total), splat(builder, most, LANES))
            return builder.zext(builder.bitcast(near, ir.IntType(LANES)), number.type)

        return types.int64(types.int64, query, points, types.int64, types.int64, precision, out), emit

    return within


_roughly_within, _within = _distances_in(types.float32), _distances_in(types.float64)


@intrinsic
def _kth_smallest(_: Any, values: Any, k: Any) -> Any:
    """Of LANES float32 values, by counting for each how many are smaller."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        singles, counts = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(cgutils.int32_t, LANES)
        every, below = builder.load(builder.bitcast(data, singles.as_pointer()), align=4), ir.Constant(counts, None)
        for lane in range(LANES):
            one = splat(builder, builder.load(builder.gep(data, [cgutils.int32_t(lane)])), LANES)
            below = builder.add(below, builder.zext(builder.fcmp_ordered("<", one, every), counts))
        early = builder.icmp_signed("<", below, splat(builder, arguments[1], LANES))
        # Distances are not negative, so their bits order as they do.
        bits = builder.select(early, builder.bitcast(every, counts), ir.Constant(counts, None))
        return builder.bitcast(call(builder, f"llvm.vector.reduce.smax.v{LANES}i32", counts.element, bits), singles.element)

    return types.float32(values, types.int32), emit


@inlined
def _term(metric: int, gap: float) -> float:
    return gap * gap if metric == EUCLIDEAN else abs(gap)


@inlined
def _generous(limit: float, columns: int) -> float:
    # The constant covers squares that float32 rounds as they underflow.
    return limit * (1 + 2e-7 * (columns + 4)) + 1e-37


@inlined
def _first_limit(metric: int, points: Array, start: int, size: int, query: Array, k: int, scratch: Scratch) -> float:
    """A bound on the k-th distance: the k-th smallest of each lane's minimum. It saves half of all offers."""
    rough, minima = scratch.rough, scratch.minima
    for lane in range(LANES):
        minima[lane] = np.inf
    for first in range(0, size, LANES):
        _roughly_within(metric, query, points, start * len(query) + first, size, 0.0, rough)
        for lane in range(LANES):
            minima[lane] = rough[lane] if (rough[lane] < minima[lane]) & (first + lane < size) else minima[lane]
    return _generous(_kth_smallest(minima, k), len(query))


@inlined
def _scan_leaf(
    metric: int, tree: Tree, start: int, size: int, query: Array, limit: float, scratch: Scratch,
    ids: Array, distances: Array,
) -> None:  # fmt: skip
    points, columns = tree.points, len(query)
    for first in range(0, size, LANES):
        place, inside = start * columns + first, (1 << min(size - first, LANES)) - 1
        limit = min(limit, distances[0])
        if _roughly_within(metric, query, points, place, size, _generous(limit, columns), scratch.rough) & inside:
            mask = _within(metric, query, points, place, size, limit, scratch.exact) & inside
            while mask:
                lane = lowest_bit(mask)
                mask &= mask - 1
                offer(ids, distances, np.int64(tree.ids[np.uint64(start + first + lane)]), scratch.exact[lane])


@kernel
def find_homes(tree: Tree, queries: Vectors, homes: Array) -> None:
    for number in range(len(queries)):
        node = tree.nodes[0]
        while node.child:
            node = tree.nodes[node.child + (queries[number, node.column] >= node.split)]
        homes[number] = node.start


@kernel
def search_tree(
    metric: int, tree: Tree, queries: Vectors, order: Array, scratch: Scratch, ids: Array, distances: Array,
    answers: Array,
) -> None:  # fmt: skip
    nodes, gaps, pending, k = tree.nodes, scratch.gaps, scratch.pending, answers.shape[1]
    for position in range(len(order)):
        coming = order[min(position + 2, len(order) - 1)]
        prefetch(np.int64(queries[coming].ctypes.data))
        prefetch(np.int64(answers[coming].ctypes.data))
        query = queries[order[position]]
        pending[0, 0] = pending[0, 1] = pending[0, 2] = pending[0, 3] = 0.0
        height, at_root = 1, True
        while height:
            top = pending[height - 1]
            number, column, reach = np.uint64(top[0]), np.uint64(top[1]), top[3]
            if not number and not at_root:
                gaps[column] = top[2]
                height -= 1
                continue
            if reach > distances[0] * (1 + 1e-12):
                height -= 1
                continue
            top[0], top[2], gaps[column], at_root = 0.0, gaps[column], top[2], False
            node = nodes[number]
            while node.child:
                column = np.uint64(node.column)
                offset = np.float64(query[column]) - node.split
                gap, side = _term(metric, offset), np.int64(offset >= 0)
                far = pending[height]
                far[0], far[1], far[2] = node.child + 1 - side, column, gap
                far[3] = max(reach, gap) if metric == CHEBYSHEV else reach + (gap - gaps[column])
                height += far[3] <= distances[0] * (1 + 1e-12)
                node = nodes[np.uint64(node.child + side)]
            start, size, limit = np.int64(node.start), np.int64(node.stop - node.start), np.inf
            if k <= LANES and distances[0] == np.inf:
                limit = _first_limit(metric, tree.points, start, size, query, k, scratch)
            _scan_leaf(metric, tree, start, size, query, limit, scratch, ids, distances)
        sort_heap(ids, distances)
        answer = answers[order[position]]
        for slot in range(k):
            answer[slot] = ids[np.uint64(len(ids) - k + slot)]
        for slot in range(len(ids)):
            ids[slot], distances[slot] = -1, np.inf if slot < k else -np.inf
