"""Packing a block of rows into the panels that the tile reads."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from nearbench.base.arrays import Array, aligned_zeros
from nearbench.base.metrics import CHEBYSHEV, MANHATTAN
from nearbench.base.threads import in_parallel, split_evenly
from nearbench.kernels.compile import inlined, kernel
from nearbench.kernels.distance import Rows, as_rows, fetch_row, load_row, row_count
from nearbench.kernels.quantize import Grid, round_row, row_gates
from nearbench.kernels.tile import CODED_PANEL_ROWS, FLOAT_PANEL_ROWS, GATE_FIELDS, GATE_OFFSET, GATE_SCALE, GATE_SLACK


class Packing(IntEnum):
    CODED = 0  # 8-bit codes with bounds: the fast way
    FLOAT = 1  # float64: for queries whose bounds prune too little
    NONE = 2  # row by row: for so few queries that packing would not pay
    FINE = 3  # 16-bit codes with bounds: for wide rows that 8 bits leave in doubt

    @property
    def is_coded(self) -> bool:
        return self in (Packing.CODED, Packing.FINE)


class Block(NamedTuple):
    first_id: int
    rows: Rows
    members: Array  # int64: the only ones of `rows` that the block holds, or empty for all. Ids count the members.
    words: Array  # (panels, 1 + words in a row, CODED_PANEL_ROWS) int32; two make a float64
    gates: Array  # (panels, GATE_FIELDS, CODED_PANEL_ROWS) float32
    offsets: Array  # (rows,) float64


EVERY_ROW = np.empty(0, np.int64)


@inlined
def block_size(block: Block) -> int:
    return len(block.members) if len(block.members) else row_count(block.rows)


def words_in_row(columns: int, packing: Packing) -> int:
    if packing.is_coded:
        return math.ceil(columns / (2 if packing == Packing.FINE else 4))
    return columns if packing == Packing.FLOAT else 0


def packed_row_bytes(columns: int, packing: Packing) -> int:
    """With word 0, and for codes the gate and the offset."""
    if packing.is_coded:
        return 4 * (1 + words_in_row(columns, packing) + GATE_FIELDS) + 8
    return 8 * (1 + columns) if packing == Packing.FLOAT else 0


def pack(
    vectors: Array, members: Array, first_id: int, metric: int, grid: Grid, packing: Packing, threads: int
) -> list[Block]:
    """Pack those `members` of `vectors`; return the whole block, then the same split in `threads` parts."""
    count = len(members) or len(vectors)
    coded = packing.is_coded
    panels = math.ceil(count / (CODED_PANEL_ROWS if coded else FLOAT_PANEL_ROWS))
    panel_words = 0 if packing == Packing.NONE else 1 + words_in_row(vectors.shape[1], packing)
    words = aligned_zeros((panels, panel_words, CODED_PANEL_ROWS), np.int32)
    gates = aligned_zeros((panels, GATE_FIELDS if coded else 0, CODED_PANEL_ROWS), np.float32)
    block = Block(first_id, as_rows(vectors), members, words, gates, np.empty(count if coded else 0))
    if packing != Packing.NONE:
        fill(block, np.arange(count), metric, grid, packing, threads)
    return with_parts(block, threads)


def with_parts(block: Block, threads: int) -> list[Block]:
    """The block, then the same split in `threads` parts."""
    height = CODED_PANEL_ROWS if len(block.offsets) else FLOAT_PANEL_ROWS

    def part(span: slice) -> Block:
        inside = slice(span.start * height, span.stop * height)
        rows = block.rows if len(block.members) else Rows(*(matrix[inside] for matrix in block.rows))
        packed = block.words[span], block.gates[span], block.offsets[inside]
        return Block(block.first_id + inside.start, rows, block.members[inside], *packed)

    return [block, *map(part, split_evenly(len(block.words), threads, len(block.words)))]


def fill(block: Block, places: Array, metric: int, grid: Grid, packing: Packing, threads: int) -> None:
    """Pack the block's rows at these places."""
    columns = len(grid.centre)

    def fill_span(span: slice) -> None:
        codes = np.zeros(4 * words_in_row(columns, packing), np.uint8)
        _fill(metric, grid, block, places[span], np.empty(columns), codes)

    threads = threads if len(places) * columns > 100_000 else 1
    in_parallel(fill_span, split_evenly(len(places), threads, len(places), CODED_PANEL_ROWS), threads)


@kernel
def _fill(metric: int, grid: Grid, block: Block, places: Array, values: Array, codes: Array) -> None:
    words = block.words
    gates = block.gates
    code_words = codes.view(np.int32)
    doubles = words.view(np.float64)
    members = block.members
    for row in places:
        if row + 1 < len(members):
            fetch_row(block.rows, members[row + 1])
        load_row(block.rows, members[row] if len(members) else row, metric, values)
        if len(block.offsets):
            panel = row // CODED_PANEL_ROWS
            lane = row % CODED_PANEL_ROWS
            scale, offset, error, length = round_row(metric, grid, values, codes)
            if metric != MANHATTAN and metric != CHEBYSHEV and not grid.fine:
                # The multiply-add takes the row signed; starting from this sum cancels the query's bias.
                total = np.int64(0)
                for column in range(len(values)):
                    total += np.int64(codes[column]) - 128
                    codes[column] ^= 128
                words[panel, 0, lane] = -128 * total
            for word in range(len(code_words)):
                words[panel, word + 1, lane] = code_words[word]
            slack, lowered_offset = row_gates(metric, grid, offset, error, length)
            gates[panel, GATE_SCALE, lane] = scale
            gates[panel, GATE_SLACK, lane] = slack
            gates[panel, GATE_OFFSET, lane] = lowered_offset
            block.offsets[row] = offset
        else:
            panel = row // FLOAT_PANEL_ROWS
            lane = row % FLOAT_PANEL_ROWS
            for column in range(len(values)):
                doubles[panel, column + 1, lane] = values[column]
