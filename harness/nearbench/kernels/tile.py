"""The innermost step: a few queries against one panel of rows, with every sum in a register.

A panel stores its rows word by word: word 0 of each row, then word 1, and so on. A word is four
8-bit codes or one float64, so a SIMD lane belongs to one row and no sum crosses lanes. Word 0 is
where a row's sums start. The sums are tested in their registers too, and the caller gets a bit mask
of the rows worth a closer look.

This is the only file that knows the CPU, and `_multiply_add` is its only CPU-specific instruction.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, codegen, types
from numba.extending import intrinsic

from nearbench.base.metrics import CHEBYSHEV, COSINE, EUCLIDEAN, INNER_PRODUCT, MANHATTAN
from nearbench.kernels.compile import call, fold_gap, splat, vector_name

_configured = numba.config.CPU_FEATURES
_FEATURES = (codegen.get_host_cpu_features() if _configured is None else _configured).split(",")
_WIDE = "+avx512bw" in _FEATURES
_VNNI = ("+avx512vnni" if _WIDE else "+avxvnni") in _FEATURES

# As many sums as leave registers for the operands: 24 of 32, or 8 of 16.
REGISTER_BYTES, TILE_REGISTERS, TILE_QUERIES = (64, 4, 6) if _WIDE else (32, 2, 4)
PANEL_BYTES = REGISTER_BYTES * TILE_REGISTERS
CODED_PANEL_ROWS, FLOAT_PANEL_ROWS = PANEL_BYTES // 4, PANEL_BYTES // 8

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
_LANES = REGISTER_BYTES // 4
_WORDS, _SINGLES = ir.VectorType(I32, _LANES), ir.VectorType(ir.FloatType(), _LANES)
_OCTETS, _DOUBLES = ir.VectorType(I8, REGISTER_BYTES), ir.VectorType(ir.DoubleType(), _LANES // 2)


def _filled(kind: Any, value: int) -> Any:
    return ir.Constant(kind, [value] * kind.count)


def _multiply_add(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each lane the dot product of its four unsigned and four signed bytes."""
    if _VNNI:
        return call(builder, f"llvm.x86.avx512.vpdpbusd.{8 * REGISTER_BYTES}", _WORDS, total, unsigned, signed)
    # Products of 16-bit pairs, which LLVM turns into pmaddwd on x86 and smull on ARM.
    halves, widened = ir.VectorType(I16, 2 * _LANES), ir.VectorType(I32, 2 * _LANES)
    eight = _filled(halves, 8)
    left = builder.bitcast(unsigned, halves)
    right = builder.bitcast(signed, halves)
    low = builder.and_(left, _filled(halves, 255)), builder.ashr(builder.shl(right, eight), eight)
    high = builder.lshr(left, eight), builder.ashr(right, eight)
    for pair in (low, high):
        products = builder.mul(*(builder.sext(half, widened) for half in pair))
        even, odd = (
            builder.shuffle_vector(products, products, ir.Constant(_WORDS, list(range(first, 2 * _LANES, 2))))
            for first in (0, 1)
        )
        total = builder.add(total, builder.add(even, odd))
    return total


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
_STEPS: dict[int, Callable[..., Any]] = _CODED_STEPS | {
    FLOAT_KINDS + metric: step for metric, step in _FLOAT_STEPS.items()
}


class _Emitter:
    def __init__(self, builder: Any, *arrays: Any) -> None:
        self.builder = builder
        self.panel, self.gates, self.words, self.visits, self.aims, self.sums, self.masks = arrays

    def _address(self, array: Any, kind: Any, *offsets: Any) -> Any:
        pointer = self.builder.bitcast(array.data, kind.as_pointer())
        for offset in offsets:
            pointer = self.builder.gep(pointer, [I64(offset) if isinstance(offset, int) else offset])
        return pointer

    def _load(self, array: Any, kind: Any, *offsets: Any) -> Any:
        return self.builder.load(self._address(array, kind, *offsets), align=4)

    def _accumulate(self, kind: Any, step: Callable[..., Any]) -> list[list[Any]]:
        builder = self.builder

        def row_words(word: Any) -> list[Any]:
            first = builder.mul(word, I64(TILE_REGISTERS))
            return [self._load(self.panel, kind, first, register) for register in range(TILE_REGISTERS)]

        totals = [
            [cgutils.alloca_once_value(builder, start) for start in row_words(I64(0))] for _ in range(TILE_QUERIES)
        ]
        with cgutils.for_range(builder, builder.zext(self._load(self.visits, I32), I64)) as loop:
            rows = row_words(builder.zext(self._load(self.visits, I32, loop.index, 1), I64))
            first = builder.mul(loop.index, I64(TILE_QUERIES))
            for query, slots in enumerate(totals):
                word = splat(builder, self._load(self.words, kind.element, first, query), kind.count)
                for row, slot in zip(rows, slots, strict=True):
                    builder.store(step(builder, builder.load(slot), word, row), slot)
        return [[builder.load(slot) for slot in slots] for slots in totals]

    def _coded_test(self, query: int, register: int, total: Any) -> Any:
        """A NaN lets the row through."""
        builder = self.builder

        def gate(field: int) -> Any:
            return self._load(self.gates, _SINGLES, field * TILE_REGISTERS + register)

        def aim(field: int) -> Any:
            return splat(builder, self._load(self.aims, ir.FloatType(), AIM_FIELDS * query + field), _LANES)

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
        kind, test = (_WORDS, self._coded_test) if step in _CODED_STEPS.values() else (_DOUBLES, self._float_test)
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

    `kind` is the metric's number, plus FLOAT_KINDS for a float64 panel. `visits` holds a count, then
    that many word numbers of the panel; `words` holds the queries' words for each in turn.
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
