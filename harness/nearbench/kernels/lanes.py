"""One SIMD register of 32-bit numbers as a value in kernels, for short loops that the compiler would leave scalar.

`+`, `-` and `*` work lane by lane, as do `&`, `|` and `^` on integers.
Floats may be fused and summed in any fixed order, so no bound may rest on them.
"""

import operator
from typing import Any

from llvmlite import ir
from numba.core import types
from numba.core.typing.templates import ConcreteTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from nearbench.kernels.compile import call, splat, vector_name
from nearbench.kernels.tile import I8, I64, LANES, emit_packing

_FREELY = ("contract", "reassoc", "nsz", "nnan")


class _Lanes(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Lanes({element})")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.element).get_value_type(), LANES))


_FLOATS = _Lanes(types.float32)
_INTEGERS = _Lanes(types.int32)


def _define(operation: Any, on_floats: str, on_integers: str) -> None:
    @infer_global(operation)
    class Typing(ConcreteTemplate):
        cases = [lanes(lanes, lanes) for lanes in (_FLOATS, _INTEGERS) if on_floats or lanes == _INTEGERS]

    @lower_builtin(operation, _Lanes, _Lanes)
    def emit(_context: Any, builder: Any, signature: Any, values: Any) -> Any:
        if signature.return_type == _FLOATS:
            return getattr(builder, on_floats)(*values, flags=("contract",))
        return getattr(builder, on_integers)(*values)


for _operation in (operator.add, operator.iadd):
    _define(_operation, "fadd", "add")
_define(operator.sub, "fsub", "sub")
_define(operator.mul, "fmul", "mul")
_define(operator.and_, "", "and_")
_define(operator.or_, "", "or_")
_define(operator.xor, "", "xor")


def _pointer(context: Any, builder: Any, signature: Any, values: Any, vector: Any) -> Any:
    """The first two arguments are an array and a place in it."""
    array = context.make_array(signature.args[0])(context, builder, values[0])
    return builder.bitcast(builder.gep(array.data, [values[1]]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, start: Any) -> Any:
    """From a contiguous array, counted as if it were flat."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return builder.load(_pointer(context, builder, signature, values, vector), align=4)

    return _Lanes(array.dtype)(array, types.int64), emit


@intrinsic
def store(_: Any, array: Any, start: Any, lanes: Any) -> Any:
    """An array of int8 gets each lane clipped to its range."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = values[2]
        if array.dtype == types.int8:
            for bound, limit in (("smax", -128), ("smin", 127)):
                limits = ir.Constant(vector.type, [limit] * LANES)
                vector = call(builder, f"llvm.{bound}.{vector_name(vector)}", vector.type, vector, limits)
            vector = builder.trunc(vector, ir.VectorType(I8, LANES))
        builder.store(vector, _pointer(context, builder, signature, values, vector.type), align=1)

    return types.void(array, types.int64, lanes), emit


@intrinsic
def filled(_: Any, value: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return splat(builder, values[0], LANES)

    return (_FLOATS(types.float32) if isinstance(value, types.Float) else _INTEGERS(types.int32)), emit


@intrinsic
def counting(_: Any) -> Any:
    """0, 1, 2 and so on."""

    def emit(context: Any, *_unused: Any) -> Any:
        return ir.Constant(context.get_value_type(_INTEGERS), list(range(LANES)))

    return _INTEGERS(), emit


@intrinsic
def as_floats(_: Any, integers: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.sitofp(values[0], context.get_value_type(_FLOATS))

    return _FLOATS(_INTEGERS), emit


@intrinsic
def bits_as_floats(_: Any, integers: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(_FLOATS))

    return _FLOATS(_INTEGERS), emit


@intrinsic
def rounded(_: Any, floats: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        whole = call(builder, f"llvm.rint.{vector_name(values[0])}", values[0].type, values[0])
        return builder.fptosi(whole, context.get_value_type(_INTEGERS))

    return _INTEGERS(_FLOATS), emit


def _choice(comparison: str) -> Any:
    @intrinsic
    def choose(_: Any, left: Any, right: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            return builder.select(builder.fcmp_ordered(comparison, *values), *values)

        return _FLOATS(_FLOATS, _FLOATS), emit

    return choose


lesser = _choice("<")
greater = _choice(">")


def _reduction(on_floats: str, on_integers: str) -> Any:
    @intrinsic
    def reduce(_: Any, lanes: Any) -> Any:
        def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
            (vector,) = values
            element = vector.type.element
            if lanes == _INTEGERS:
                return call(builder, f"llvm.vector.reduce.{on_integers}.{vector_name(vector)}", element, vector)
            start = [element(0)] if on_floats == "fadd" else []
            name = f"llvm.vector.reduce.{on_floats}.{vector_name(vector)}"
            return call(builder, name, element, *start, vector, fastmath=_FREELY)

        return lanes.element(lanes), emit

    return reduce


total = _reduction("fadd", "add")
least = _reduction("fmin", "smin")
most = _reduction("fmax", "smax")


@intrinsic
def under(_: Any, left: Any, right: Any) -> Any:
    """A bit for each lane in which `left` is less than `right`."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered("<", *values), ir.IntType(LANES)), I64)

    return types.int64(_FLOATS, _FLOATS), emit


@intrinsic
def any_bit(_: Any, integers: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        whole = ir.IntType(32 * LANES)
        return builder.icmp_unsigned("!=", builder.bitcast(values[0], whole), whole(0))

    return types.boolean(_INTEGERS), emit


@intrinsic
def packed(_: Any, lanes: Any, mask: Any) -> Any:
    """The lanes whose bit is set, moved to the front. The others hold anything."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return emit_packing(builder, *values)

    return lanes(lanes, types.int64), emit
