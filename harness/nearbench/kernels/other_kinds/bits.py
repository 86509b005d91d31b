"""Exact search by Hamming distance.

The rows are stored turned on their side: a plane holds one column of as many rows as a register has bits. The
distance is |q| + |x| - 2c, where c counts the ones that both have. So a query adds up only the planes of its own
ones, with the carry-save adders of Harley and Seal, and a counter is a few planes too: one for each binary digit.

Counters start at half of a row's zeros. The distance then follows from the counter and one bit, and one comparison
of the counters tests every row of the block against the k-th best so far.
"""

from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, aligned_zeros, read_only
from nearbench.base.threads import in_parallel, split_evenly
from nearbench.kernels import lanes
from nearbench.kernels.compile import bit_count, inlined, kernel, lowest_bit
from nearbench.kernels.heap import offer
from nearbench.kernels.other_kinds.base import ChunkedScan
from nearbench.kernels.tile import LANES

_BLOCK_ROWS = 32 * LANES
# Planes are added this many at a time, into this many digits that stay in registers.
_GROUP = 16
_LOW_DIGITS = 4


class _Scratch(NamedTuple):
    places: Array  # (queries, room) int32: where the planes of a query's ones start in a block
    ones: Array  # (queries,): how many it has
    carries: Array  # planes
    counter: Array  # planes
    hits: Array  # one plane


def _digits(columns: int) -> int:
    return max(columns.bit_length(), _LOW_DIGITS + 1)


@inlined
def _turned(square: int) -> int:
    """The transpose of 8 by 8 bits, by three rounds of swaps."""
    for shift, mask in ((7, 0x00AA00AA00AA00AA), (14, 0x0000CCCC0000CCCC), (28, 0x00000000F0F0F0F0)):
        swapped = (square ^ (square >> shift)) & mask
        square ^= swapped ^ (swapped << shift)
    return square


@kernel
def _fill(rows: Array, planes: Array) -> None:
    """`planes` is (blocks, planes, bytes): the columns, an empty plane, and the binary digits of each row's zeros."""
    width = rows.shape[1]
    for first in range(0, len(rows), 8):
        block = planes[first // _BLOCK_ROWS]
        place = first % _BLOCK_ROWS // 8
        members = min(8, len(rows) - first)
        for byte in range(width):
            square = 0
            for member in range(members):
                square |= (rows[first + member, byte] & 0xFF) << 8 * member
            square = _turned(square)
            for bit in range(8):
                block[8 * byte + bit, place] = square >> 8 * bit
        for member in range(members):
            zeros = 8 * width
            for byte in range(width):
                zeros -= bit_count(np.int64(rows[first + member, byte]))
            for digit in range(len(block) - 8 * width - 1):
                block[8 * width + 1 + digit, place] |= (zeros >> digit & 1) << member


@inlined
def _add(total: int, one: int, other: int) -> tuple[int, int]:
    """A full adder in every bit: the carry, and the new total."""
    odd = one ^ other
    return (one & other) | (odd & total), odd ^ total


@inlined
def _plane(block: Array, places: Array, number: int) -> int:
    return lanes.load(block, places[np.uint64(number)])


@inlined
def _add_four(block: Array, places: Array, at: int, ones: int, twos: int) -> tuple[int, int, int]:
    """Returns the carry into the fours, and the two lower digits."""
    one, ones = _add(ones, _plane(block, places, at), _plane(block, places, at + 1))
    other, ones = _add(ones, _plane(block, places, at + 2), _plane(block, places, at + 3))
    carry, twos = _add(twos, one, other)
    return carry, ones, twos


@inlined
def _count(block: Array, start: int, places: Array, groups: int, scratch: _Scratch) -> None:
    """Add the planes at `places` to the digits at `start`, and leave the sum in the scratch's counter."""
    counter = scratch.counter
    carries = scratch.carries
    ones = lanes.load(block, start)
    twos = lanes.load(block, start + LANES)
    fours = lanes.load(block, start + 2 * LANES)
    eights = lanes.load(block, start + 3 * LANES)
    for group in range(groups):
        one, ones, twos = _add_four(block, places, _GROUP * group, ones, twos)
        other, ones, twos = _add_four(block, places, _GROUP * group + 4, ones, twos)
        first, fours = _add(fours, one, other)
        one, ones, twos = _add_four(block, places, _GROUP * group + 8, ones, twos)
        other, ones, twos = _add_four(block, places, _GROUP * group + 12, ones, twos)
        second, fours = _add(fours, one, other)
        carry, eights = _add(eights, first, second)
        lanes.store(carries, LANES * group, carry)
    lanes.store(counter, 0, ones)
    lanes.store(counter, LANES, twos)
    lanes.store(counter, 2 * LANES, fours)
    lanes.store(counter, 3 * LANES, eights)
    # Each higher digit takes the carries in pairs, and passes on half as many.
    for digit in range(_LOW_DIGITS, len(counter) // LANES):
        total = lanes.load(block, start + LANES * digit)
        lanes.store(carries, LANES * groups, lanes.filled(0))
        groups = (groups + 1) >> 1
        for pair in range(groups):
            one = lanes.load(carries, 2 * LANES * pair)
            carry, total = _add(total, one, lanes.load(carries, 2 * LANES * pair + LANES))
            lanes.store(carries, LANES * pair, carry)
        lanes.store(counter, LANES * digit, total)


@inlined
def _at_least(counter: Array, least: int) -> int:
    """A plane that marks the counters which reach `least`."""
    reaches = lanes.filled(-1)
    for digit in range(len(counter) // LANES):
        plane = lanes.load(counter, LANES * digit)
        # Where the digit of `least` is 0, either of the two will do. Where it is 1, both are needed.
        reaches = (plane & reaches) | ((plane | reaches) & lanes.filled((least >> digit & 1) - 1))
    return reaches


@inlined
def _list_ones(query: Array, places: Array) -> int:
    """The list is filled up to a whole group with the empty plane."""
    count = 0
    for column in range(8 * len(query)):
        places[count] = LANES * column
        count += query[column >> 3] >> (column & 7) & 1
    for spare in range(count, count + _GROUP):
        places[spare] = LANES * 8 * len(query)
    return count


@kernel
def _scan(
    blocks: Array, rows: int, is_allowed: Array, queries: Array, scratch: _Scratch, ids: Array, distances: Array
) -> None:
    columns = 8 * queries.shape[1]
    odd_zeros = LANES * (columns + 1)
    counter = scratch.counter
    for query in range(len(queries)):
        scratch.ones[query] = _list_ones(queries[query], scratch.places[query])
    for number in range(len(blocks)):
        block = blocks[number]
        for query in range(len(queries)):
            ones = scratch.ones[query]
            _count(block, odd_zeros + LANES, scratch.places[query], (ones + _GROUP - 1) // _GROUP, scratch)
            # A row's distance is `most`, less twice its counter, less one if its zeros are odd.
            most = ones + columns
            least = (most - np.int64(min(distances[query, 0], most)) + 1) >> 1
            hits = _at_least(counter, least)
            if not lanes.any_bit(hits):
                continue
            lanes.store(scratch.hits, 0, hits)
            for word in range(LANES):
                mask = np.int64(scratch.hits[word]) & 0xFFFFFFFF
                while mask:
                    bit = lowest_bit(mask)
                    mask &= mask - 1
                    distance = most - (block[odd_zeros + word] >> bit & 1)
                    for digit in range(len(counter) // LANES):
                        distance -= (counter[LANES * digit + word] >> bit & 1) << (digit + 1)
                    row = _BLOCK_ROWS * number + 32 * word + bit
                    if distance < distances[query, 0] and row < rows and (not len(is_allowed) or is_allowed[row]):
                        offer(ids[query], distances[query], row, distance)


class BitScan(ChunkedScan):
    """Of checked, packed rows. It keeps no reference to them."""

    def __init__(self, rows: Array, threads: int) -> None:
        super().__init__(len(rows), threads)
        columns = 8 * rows.shape[1]
        self._digits = _digits(columns)
        blocks = -(-len(rows) // _BLOCK_ROWS)
        planes = aligned_zeros((blocks, columns + 2 + self._digits, _BLOCK_ROWS // 8), np.uint8)

        def fill(span: slice) -> None:
            part = np.ascontiguousarray(rows[_BLOCK_ROWS * span.start : _BLOCK_ROWS * span.stop])
            _fill(read_only(part), planes[span])

        in_parallel(fill, split_evenly(blocks, threads, 256, 8), threads)
        self._blocks = planes.reshape(blocks, -1).view(np.int32)

    def restored_rows(self) -> Array:
        planes = self._blocks.view(np.uint8).reshape(len(self._blocks), -1, _BLOCK_ROWS // 8)
        columns = planes.shape[1] - 2 - self._digits
        bits = (np.unpackbits(block[:columns], axis=1, bitorder="little").T for block in planes)
        blocks = [np.packbits(block, axis=1, bitorder="little") for block in bits]
        return np.concatenate(blocks)[: self._rows]

    def _scan(self, queries: Array, chunk: slice, ids: Array, distances: Array) -> None:
        columns = 8 * queries.shape[1]
        scratch = _Scratch(
            places=np.empty((len(ids), columns + _GROUP), np.int32),
            ones=np.empty(len(ids), np.int64),
            carries=aligned_zeros((LANES * (columns // _GROUP + 2),), np.int32),
            counter=aligned_zeros((LANES * self._digits,), np.int32),
            hits=aligned_zeros((LANES,), np.int32),
        )
        asked = read_only(np.ascontiguousarray(queries[chunk]))
        _scan(self._blocks, self._rows, self._is_allowed, asked, scratch, ids, distances)
