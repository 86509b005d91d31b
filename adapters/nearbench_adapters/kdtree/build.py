"""Building the tree.

Each node splits its rows at the median of a small sample, on the column where that sample varies
most. Rows equal to the split go to each side in turn, so duplicates balance too, and all that holds
is left <= split <= right. Only row numbers move until a leaf is reached. A leaf's rows are then
copied to blocks that store LANES rows column by column, so that a SIMD lane belongs to one row. Spare
lanes hold NaN, which is never near.
"""

from typing import NamedTuple

import numpy as np

from nearbench import Array, Unsupported, Vectors, aligned_zeros, in_parallel, kernels, split_evenly

# `child` is the left child, and the right one follows it. A leaf's is 0.
# `start` and `stop` count rows while the tree grows, and a finished leaf's blocks.
NODE = np.dtype([("split", "f4"), ("column", "i4"), ("child", "i4"), ("start", "i4"), ("stop", "i4"), ("depth", "i4")])
LANES = 32
_MOST_SAMPLED = 63


class Tree(NamedTuple):
    nodes: Array
    blocks: Array  # (blocks, columns, LANES)
    ids: Array  # (blocks, LANES)
    depth: int


def build_tree(vectors: Vectors, leaf_size: int, threads: int) -> Tree:
    rows, columns = vectors.shape
    if rows >= 2**30:
        raise Unsupported(f"kdtree takes fewer than 2^30 rows, not {rows}")
    ids = np.arange(rows, dtype=np.int32)

    def grow(root: Array, size: int) -> Array:
        nodes = np.zeros(16 + 4 * (root["stop"] - root["start"]) // size, NODE)
        done = 0
        used = 1
        nodes[0] = root
        spare = np.empty(root["stop"] - root["start"], np.int32)
        sums = np.empty((2, columns))
        while True:
            done, used = _grow(vectors, ids, nodes, done, used, size, spare, sums, np.empty(_MOST_SAMPLED, "f4"))
            if done == used:
                break
            nodes = np.concatenate([nodes, np.zeros_like(nodes)])
        return nodes[:used]

    # The top of the tree is cut into branches that fit the cache and can grow on separate threads.
    whole = np.array((0, 0, 0, 0, rows, 0), NODE)
    top = grow(whole, max(leaf_size, 20_000, rows * 2 // (threads + 1)))
    tips = np.flatnonzero(top["child"] == 0).tolist()
    branches: dict[int, Array] = {}
    in_parallel(lambda tip: branches.update({tip: grow(top[tip], leaf_size)}), tips, threads)
    pieces = [top]
    for tip in tips:
        branch = branches[tip]
        branch["child"][branch["child"] > 0] += sum(map(len, pieces)) - 1
        top[tip] = branch[0]
        pieces.append(branch[1:])
    nodes = np.concatenate(pieces)
    return Tree(nodes, *_lay_out(vectors, ids, nodes, threads), int(nodes["depth"].max()))


def _lay_out(vectors: Vectors, ids: Array, nodes: Array, threads: int) -> tuple[Array, Array]:
    places = np.flatnonzero(nodes["child"] == 0)
    places = places[nodes["start"][places].argsort()]
    leaves = nodes[places]
    edges = np.concatenate([[0], np.cumsum(-((leaves["start"] - leaves["stop"]) // LANES))])
    nodes["start"][places], nodes["stop"][places] = edges[:-1], edges[1:]
    blocks = aligned_zeros((edges[-1], vectors.shape[1], LANES), np.float32)
    block_ids = aligned_zeros((edges[-1], LANES), np.int32)
    parts = split_evenly(len(leaves), threads, len(leaves), 64)
    in_parallel(lambda part: _fill_blocks(vectors, ids, leaves[part], edges[part], blocks, block_ids), parts, threads)
    return blocks, block_ids


@kernels.inlined
def _choose_split(vectors: Vectors, members: Array, sums: Array, sample: Array) -> tuple[int, np.float32]:
    size = min(len(members), len(sample) if len(members) > 1024 else 15)
    stride = len(members) // size
    first = vectors[members[0]]
    totals = sums[0]
    squares = sums[1]
    for column in range(len(first)):
        totals[column] = squares[column] = 0.0
    for slot in range(1, size):
        vector = vectors[members[slot * stride]]
        for column in range(len(first)):
            gap = np.float64(vector[column]) - first[column]
            totals[column] += gap
            squares[column] += gap * gap
    widest = 0
    most = -1.0
    for column in range(len(first)):
        spread = squares[column] * size - totals[column] * totals[column]
        if spread > most:
            widest = column
            most = spread
    for slot in range(size):
        sample[slot] = vectors[members[slot * stride], widest]
    # The median by counting: quadratic, but with no branch to mispredict.
    median = np.float32(-np.inf)
    for slot in range(size):
        below = 0
        for other in range(size):
            below += sample[other] < sample[slot]
        median = sample[slot] if (below <= size // 2) & (sample[slot] > median) else median
    return widest, median


@kernels.inlined
def _partition(vectors: Vectors, members: Array, column: int, pivot: float, spare: Array) -> int:
    """Stable, so that each pass reads the vectors in the order of memory."""
    left = right = turn = np.uint64(0)
    for slot in range(len(members)):
        row = members[slot]
        value = vectors[np.uint32(row), np.uint64(column)]
        goes_left = np.uint64(value < pivot)
        if value == pivot:
            goes_left = turn
            turn = turn ^ np.uint64(1)
        members[left] = row
        spare[right] = row
        left += goes_left
        right += np.uint64(1) - goes_left
    tail = members[left:]
    for slot in range(len(tail)):
        tail[slot] = spare[slot]
    return len(members) - len(tail)


@kernels.kernel
def _grow(
    vectors: Vectors,
    ids: Array,
    nodes: Array,
    done: int,
    used: int,
    leaf_size: int,
    spare: Array,
    sums: Array,
    sample: Array,
) -> tuple[int, int]:
    """Split nodes `done` onwards until all are leaves or `nodes` is full."""
    while done < used and used + 2 <= len(nodes):
        node = nodes[done]
        done += 1
        if node.stop - node.start <= leaf_size:
            continue
        members = ids[node.start : node.stop]
        node.column, node.split = _choose_split(vectors, members, sums, sample)
        middle = node.start + _partition(vectors, members, node.column, node.split, spare)
        left = nodes[used]
        right = nodes[used + 1]
        left.start = node.start
        left.stop = middle
        right.start = middle
        right.stop = node.stop
        left.depth = right.depth = node.depth + 1
        node.child = used
        used += 2
    return done, used


@kernels.kernel
def _fill_blocks(vectors: Vectors, ids: Array, leaves: Array, firsts: Array, blocks: Array, block_ids: Array) -> None:
    for number in range(len(leaves)):
        members = ids[leaves[number].start : leaves[number].stop]
        for slot in range(len(members) + -len(members) % LANES):
            block = np.uint64(firsts[number] + slot // LANES)
            lane = np.uint64(slot % LANES)
            block_ids[block, lane] = row = members[min(slot, len(members) - 1)]
            for column in range(vectors.shape[1]):
                blocks[block, column, lane] = vectors[np.uint32(row), column] if slot < len(members) else np.nan
