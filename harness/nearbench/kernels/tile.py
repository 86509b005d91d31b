"""The innermost step: a few queries against one panel of rows, with every sum in a register.

A panel stores its rows word by word: word 0 of each row, then word 1, and so on. A word is what one SIMD
lane holds, such as four 8-bit codes or one float64, so a lane belongs to one row and no sum crosses lanes.

`tile` is the exact scan's. Its word 0 is where a row's sums start. The sums are tested in their registers
too, and the caller gets a bit mask of the rows worth a closer look. The narrow tiles at the end of the file
run the same loop for the clustered scan, on panels of half the rows and for any number of queries.

This is the only file that knows the CPU, and its only CPU-specific instructions are multiply-adds and a shuffle.
"""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import intrinsic

from nearbench.base.metrics import CHEBYSHEV, COSINE, EUCLIDEAN, INNER_PRODUCT, MANHATTAN
from nearbench.kernels.compile import call, emit_prefetch, fold_gap, splat, vector_name

_configured = numba.config.CPU_FEATURES
_FEATURES = (codegen.get_host_cpu_features() if _configured is None else _configured).split(",")
_AVX2 = "+avx2" in _FEATURES
_WIDE = "+avx512bw" in _FEATURES
# Whether a register's chosen lanes move to its front more quickly than a branch is mispredicted.
PACKS_LANES = _AVX2
_VNNI = ("+avx512vnni" if _WIDE else "+avxvnni") in _FEATURES

# As many sums as leave registers for the operands: 24 of 32, or 8 of 16.
REGISTER_BYTES, TILE_REGISTERS, TILE_QUERIES = (64, 4, 6) if _WIDE else (32, 2, 4)
PANEL_BYTES = REGISTER_BYTES * TILE_REGISTERS
CODED_PANEL_ROWS, FLOAT_PANEL_ROWS = PANEL_BYTES // 4, PANEL_BYTES // 8
LANES = REGISTER_BYTES // 4
_NARROW_REGISTERS = 2
NARROW_PANEL_ROWS = _NARROW_REGISTERS * LANES

# The fields of a row's gate, and of a query's aim. The tile's test for codes is
# sum * GATE_SCALE + GATE_SLACK * AIM_PER_SLACK + GATE_OFFSET * AIM_PER_OFFSET > AIM_THRESHOLD.
GATE_SCALE = 0
GATE_SLACK = 1
GATE_OFFSET = 2
GATE_FIELDS = 3
AIM_PER_SLACK = 0
AIM_PER_OFFSET = 1
AIM_THRESHOLD = 2
AIM_FIELDS = 4  # one spare, so that a float64 panel's threshold, which takes the first two, is aligned

I8, I16, I32, I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_WORDS, _SINGLES = ir.VectorType(I32, LANES), ir.VectorType(ir.FloatType(), LANES)
_HALVES = ir.VectorType(I16, 2 * LANES)
_OCTETS, _DOUBLES = ir.VectorType(I8, REGISTER_BYTES), ir.VectorType(ir.DoubleType(), LANES // 2)


def _filled(kind: Any, value: int) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _multiply_add(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each lane the dot product of its four unsigned and four signed bytes."""
    if _VNNI:
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}", _WORDS, total, unsigned, signed)
    eight = _filled(_HALVES, 8)
    left = builder.bitcast(unsigned, _HALVES)
    right = builder.bitcast(signed, _HALVES)
    low = builder.and_(left, _filled(_HALVES, 255)), builder.ashr(builder.shl(right, eight), eight)
    high = builder.lshr(left, eight), builder.ashr(right, eight)
    return _multiply_add_halves(builder, _multiply_add_halves(builder, total, *low), *high)


def _multiply_add_halves(builder: Any, total: Any, left: Any, right: Any) -> Any:
    """Add to each lane the dot product of its two pairs of signed 16-bit numbers."""
    if _VNNI:
        return call(builder, f"llvm.x86.avx512.vpdpwssd.{8 * REGISTER_BYTES}", _WORDS, total, left, right)
    # LLVM turns this into pmaddwd on x86 and smull on ARM.
    widened = ir.VectorType(I32, 2 * LANES)
    products = builder.mul(*(builder.sext(builder.bitcast(side, _HALVES), widened) for side in (left, right)))
    even, odd = (
        builder.shuffle_vector(products, products, ir.Constant(_WORDS, list(range(first, 2 * LANES, 2))))
        for first in (0, 1)
    )
    return builder.add(total, builder.add(even, odd))


def _added_halves(builder: Any, pairs: Any) -> Any:
    name = "llvm.x86.avx512.pmaddw.d.512" if _WIDE else "llvm.x86.avx2.pmadd.wd"
    return call(builder, name, _WORDS, builder.bitcast(pairs, _HALVES), _filled(_HALVES, 1))


def _bytewise(builder: Any, operation: str, left: Any, right: Any) -> Any:
    left, right = builder.bitcast(left, _OCTETS), builder.bitcast(right, _OCTETS)
    return builder.bitcast(call(builder, f"llvm.{operation}.{vector_name(left)}", _OCTETS, left, right), _WORDS)


def _add_minima(builder: Any, total: Any, query: Any, row: Any) -> Any:
    # |a - b| = a + b - 2 min(a, b), which gives manhattan the shape of a dot product.
    return _multiply_add(builder, total, _bytewise(builder, "umin", row, query), _filled(_WORDS, 0x01010101))


def _widest_gaps(builder: Any, total: Any, query: Any, row: Any) -> Any:
    gaps = builder.or_(_bytewise(builder, "usub.sat", row, query), _bytewise(builder, "usub.sat", query, row))
    return _bytewise(builder, "umax", total, gaps)


def _minus_widest(builder: Any, total: Any) -> Any:
    for bits in (16, 8):
        total = _bytewise(builder, "umax", total, builder.lshr(total, _filled(_WORDS, bits)))
    return builder.neg(builder.and_(total, _filled(_WORDS, 255)))


def _fold(metric: int, builder: Any, total: Any, query: Any, row: Any) -> Any:
    return fold_gap(builder, metric, total, query, row)


# How one word adds to a sum. Cosine works on unit rows, so it shares the steps of inner product.
_CODED_STEPS = {
    EUCLIDEAN: _multiply_add,
    MANHATTAN: _add_minima,
    CHEBYSHEV: _widest_gaps,
    COSINE: _multiply_add,
    INNER_PRODUCT: _multiply_add,
}
_FLOAT_STEPS = {metric: partial(_fold, metric) for metric in (EUCLIDEAN, MANHATTAN, CHEBYSHEV, INNER_PRODUCT)}
_FLOAT_STEPS[COSINE] = _FLOAT_STEPS[INNER_PRODUCT]
FLOAT_KINDS = 1 + max(_CODED_STEPS)
FINE_KIND = 2 * FLOAT_KINDS
_STEPS: dict[int, Callable[..., Any]] = {
    **_CODED_STEPS,
    **{FLOAT_KINDS + metric: step for metric, step in _FLOAT_STEPS.items()},
    FINE_KIND: _multiply_add_halves,
}


def _address(builder: Any, start: Any, kind: Any, *offsets: Any) -> Any:
    pointer = builder.bitcast(start, kind.as_pointer())
    for offset in offsets:
        pointer = builder.gep(pointer, [I64(offset) if isinstance(offset, int) else offset])
    return pointer


def _load(builder: Any, start: Any, kind: Any, *offsets: Any) -> Any:
    return builder.load(_address(builder, start, kind, *offsets), align=4)


def emit_packing(builder: Any, vector: Any, mask: Any) -> Any:
    """The lanes whose bit is set, moved to the front."""
    if _WIDE or not _AVX2:
        chosen = builder.bitcast(builder.trunc(mask, ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES))
        name = f"llvm.experimental.vector.compress.{vector_name(vector)}"
        return call(builder, name, vector.type, vector, chosen, ir.Constant(vector.type, ir.Undefined))
    # Without AVX-512, LLVM would move each lane through memory. A table has the shuffle for every mask.
    orders = bytearray()
    for bits in range(1 << LANES):
        orders += bytes(lane for lane in range(LANES) if bits >> lane & 1).ljust(LANES, b"\0")
    table = cgutils.add_global_variable(builder.module, ir.ArrayType(I8, len(orders)), "lane_orders")
    table.initializer = cgutils.make_bytearray(orders)
    table.linkage = "internal"
    table.global_constant = True
    table.align = LANES
    order = builder.zext(_load(builder, table, ir.VectorType(I8, LANES), mask), _WORDS)
    shuffled = call(builder, "llvm.x86.avx2.permd", _WORDS, builder.bitcast(vector, _WORDS), order)
    return builder.bitcast(shuffled, vector.type)


def _forbid_unrolling(module: Any, back_edge: Any) -> None:
    """Unrolled, a tile's loop runs out of registers."""
    hint = module.add_metadata([ir.MetaDataString(module, "llvm.loop.unroll.disable")])
    # A loop's description must begin with itself.
    description = ir.MDValue(module, [], name=str(len(module.metadata)))
    description.operands = (description, hint)
    back_edge.set_metadata("llvm.loop", description)


def _finish_first(builder: Any, total: Any) -> None:
    """Keep later loads behind `total`. LLVM would load every query's word at once, and run out of registers."""
    if _AVX2:
        builder.asm(ir.FunctionType(ir.VoidType(), [total.type]), "", "v,~{memory}", [total], side_effect=True)


class _Loop(NamedTuple):
    """The loop that all tiles share."""

    kind: Any  # a register of words
    step: Callable[..., Any]  # adds a query's words and a register of rows' words to their sums
    parts: int = 1  # the words of a query that go with one word of a row
    run: int = 0  # if set, `step` keeps two 16-bit sums in a lane, and they have room for only this many words

    def emit(
        self, builder: Any, starts: list[list[Any]], panel: Any, words: Any, visits: Any, ahead: Any = None
    ) -> list[list[Any]]:
        """From `starts`, the sums for each query and register. The panel at `ahead` is fetched meanwhile."""
        count = builder.zext(_load(builder, visits.data, I32), I64)
        if not self.run:
            return self._emit_span(builder, starts, panel, words, visits, ahead, I64(0), count)
        totals = [[cgutils.alloca_once_value(builder, start) for start in row] for row in starts]
        zeros = [[_filled(self.kind, 0) for _ in row] for row in starts]
        with cgutils.for_range_slice(builder, I64(0), count, I64(self.run)) as (start, _):
            stop = call(builder, "llvm.smin.i64", I64, builder.add(start, I64(self.run)), count)
            halves = self._emit_span(builder, zeros, panel, words, visits, ahead, start, stop)
            for slot, pair in zip(chain(*totals), chain(*halves), strict=True):
                builder.store(builder.add(builder.load(slot), _added_halves(builder, pair)), slot)
        return [[builder.load(slot) for slot in slots] for slots in totals]

    def _emit_span(
        self,
        builder: Any,
        starts: list[list[Any]],
        panel: Any,
        words: Any,
        visits: Any,
        ahead: Any,
        begin: Any,
        end: Any,
    ) -> list[list[Any]]:
        registers = len(starts[0])
        totals = [[cgutils.alloca_once_value(builder, start) for start in row] for row in starts]
        stride = builder.extract_value(words.strides, 0)
        queries = [_address(builder, words.data, I8, builder.mul(stride, I64(query))) for query in range(len(starts))]
        with cgutils.for_range(builder, end, start=begin) as loop:
            word = builder.zext(_load(builder, visits.data, I32, loop.index, 1), I64)
            first = builder.mul(word, I64(registers))
            stored = [_load(builder, panel, self.kind, first, register) for register in range(registers)]
            if ahead is not None:
                for line in range(0, registers * REGISTER_BYTES, 64):
                    emit_prefetch(builder, _address(builder, _address(builder, ahead, self.kind, first), I8, line))
            first_part = builder.mul(word, I64(self.parts))
            for query, slots in zip(queries, totals, strict=True):
                parts = [_load(builder, query, self.kind.element, first_part, part) for part in range(self.parts)]
                asked = [splat(builder, part, self.kind.count) for part in parts]
                for rows, slot in zip(stored, slots, strict=True):
                    builder.store(self.step(builder, builder.load(slot), *asked, rows), slot)
                _finish_first(builder, builder.load(slots[0]))
            body = builder.block
        _forbid_unrolling(builder.module, body.terminator)
        return [[builder.load(slot) for slot in slots] for slots in totals]


class _Emitter:
    def __init__(self, builder: Any, *arrays: Any) -> None:
        self.builder = builder
        self.panel, self.gates, self.words, self.visits, self.aims, self.sums, self.masks = arrays

    def _address(self, array: Any, kind: Any, *offsets: Any) -> Any:
        return _address(self.builder, array.data, kind, *offsets)

    def _load(self, array: Any, kind: Any, *offsets: Any) -> Any:
        return _load(self.builder, array.data, kind, *offsets)

    def _accumulate(self, kind: Any, step: Callable[..., Any]) -> list[list[Any]]:
        starts = [self._load(self.panel, kind, register) for register in range(TILE_REGISTERS)]
        after_starts = self._address(self.panel, kind, TILE_REGISTERS)
        return _Loop(kind, step).emit(self.builder, [starts] * TILE_QUERIES, after_starts, self.words, self.visits)

    def _coded_test(self, query: int, register: int, total: Any) -> Any:
        """A NaN lets the row through."""
        builder = self.builder

        def gate(field: int) -> Any:
            return self._load(self.gates, _SINGLES, field * TILE_REGISTERS + register)

        def aim(field: int) -> Any:
            return splat(builder, self._load(self.aims, ir.FloatType(), AIM_FIELDS * query + field), LANES)

        key = builder.fmul(gate(GATE_OFFSET), aim(AIM_PER_OFFSET))
        multiply_add = f"llvm.fmuladd.{vector_name(key)}"
        key = call(builder, multiply_add, _SINGLES, gate(GATE_SLACK), aim(AIM_PER_SLACK), key)
        key = call(builder, multiply_add, _SINGLES, builder.sitofp(total, _SINGLES), gate(GATE_SCALE), key)
        return builder.fcmp_unordered(">", key, aim(AIM_THRESHOLD))

    def _float_test(self, query: int, _register: int, total: Any) -> Any:
        limit = splat(self.builder, self._load(self.aims, ir.DoubleType(), AIM_FIELDS // 2 * query), _DOUBLES.count)
        return self.builder.fcmp_ordered("<", total, limit)

    def emit(self, step: Callable[..., Any]) -> Any:
        builder = self.builder
        kind, test = (_DOUBLES, self._float_test) if step in _FLOAT_STEPS.values() else (_WORDS, self._coded_test)
        totals = self._accumulate(kind, step)
        if step is _widest_gaps:
            totals = [[_minus_widest(builder, total) for total in row] for row in totals]
        with_hits = I64(0)
        for query, row in enumerate(totals):
            mask = I64(0)
            for register, total in enumerate(row):
                bits = builder.bitcast(test(query, register, total), ir.IntType(kind.count))
                mask = builder.or_(mask, builder.shl(builder.zext(bits, I64), I64(register * kind.count)))
                builder.store(total, self._address(self.sums, kind, query * TILE_REGISTERS + register), align=4)
            builder.store(mask, self._address(self.masks, I64, query))
            any_row = builder.zext(builder.icmp_unsigned("!=", mask, I64(0)), I64)
            with_hits = builder.or_(with_hits, builder.shl(any_row, I64(query)))
        return with_hits


@intrinsic
def tile(_: Any, kind: Any, panel: Any, gates: Any, words: Any, visits: Any, aims: Any, sums: Any, masks: Any) -> Any:
    """Write the sums and row masks of TILE_QUERIES queries; return a mask of the queries with a hit.

    `kind` is the metric's number, that plus FLOAT_KINDS for a float64 panel, or FINE_KIND for 16-bit codes.
    `words` has a row for each query. `visits` holds a count, then the numbers of that many words to read.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        arrays = [
            context.make_array(array_type)(context, builder, value)
            for array_type, value in zip(signature.args[1:], values[1:], strict=True)
        ]
        emitter = _Emitter(builder, *arrays)
        with_hits = cgutils.alloca_once_value(builder, I64(0))
        done = builder.append_basic_block()
        switch = builder.switch(values[0], done)
        blocks = {step: builder.append_basic_block() for step in dict.fromkeys(_STEPS.values())}
        for number, step in _STEPS.items():
            switch.add_case(I64(number), blocks[step])
        for step, block in blocks.items():
            builder.position_at_end(block)
            builder.store(emitter.emit(step), with_hits)
            builder.branch(done)
        builder.position_at_end(done)
        return builder.load(with_hits)

    return types.int64(types.int64, panel, gates, words, visits, aims, sums, masks), emit


def _narrow_tile(loop: _Loop) -> Any:
    """A tile that writes the sums of the first `count` rows of `words`, while the panel at `ahead` is fetched.

    `words` and `sums` have TILE_QUERIES rows, and those past `count` may be worked on too.
    """

    @intrinsic
    def narrow_tile(_: Any, panel: Any, words: Any, count: Any, visits: Any, sums: Any, ahead: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            panel, words, visits, sums, ahead = (
                context.make_array(signature.args[place])(context, builder, values[place]) for place in (0, 1, 3, 4, 5)
            )
            done = builder.append_basic_block()
            for queries in (1, TILE_QUERIES // 2, TILE_QUERIES):
                with builder.if_then(builder.icmp_signed("<=", values[2], I64(queries))):
                    zeros = [[_filled(loop.kind, 0)] * _NARROW_REGISTERS] * queries
                    totals = loop.emit(builder, zeros, panel.data, words, visits, ahead.data)
                    for place, total in enumerate(total for row in totals for total in row):
                        builder.store(total, _address(builder, sums.data, loop.kind, place), align=4)
                    builder.branch(done)
            builder.branch(done)
            builder.position_at_end(done)

        return types.void(panel, words, types.int64, visits, sums, ahead), emit

    return narrow_tile


# Without VNNI, sums are quickest in 16 bits. A word adds at most 4 * 15 * 128 to one.
_NIBBLE_RUN = 4 if _AVX2 and not _VNNI else 0


def _add_nibbles(builder: Any, total: Any, first: Any, second: Any, row: Any) -> Any:
    mask = _filled(_WORDS, 0x0F0F0F0F)
    low = builder.and_(row, mask), first
    high = builder.and_(builder.lshr(row, _filled(_WORDS, 4)), mask), second
    if not _NIBBLE_RUN:
        return _multiply_add(builder, _multiply_add(builder, total, *low), *high)
    name = "llvm.x86.avx512.pmaddubs.w.512" if _WIDE else "llvm.x86.avx2.pmadd.ub.sw"
    pairs = [call(builder, name, _HALVES, *(builder.bitcast(side, _OCTETS) for side in part)) for part in (low, high)]
    return builder.bitcast(builder.add(builder.bitcast(total, _HALVES), builder.add(*pairs)), _WORDS)


# Signed 8-bit queries against unsigned 4-bit rows. A stored word's low nibbles are four columns, and its high
# nibbles are the next four.
nibble_products = _narrow_tile(_Loop(_WORDS, _add_nibbles, parts=2, run=_NIBBLE_RUN))
# These two take float32.
negated_products = _narrow_tile(_Loop(_SINGLES, partial(_fold, INNER_PRODUCT)))
squared_gaps = _narrow_tile(_Loop(_SINGLES, partial(_fold, EUCLIDEAN)))
