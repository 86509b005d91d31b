"""Records that reach a kernel as one address. Passing their arrays one by one would take longer than a query."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

import numpy as np
from numba.core import cgutils, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, box, infer_getattr, intrinsic, lower_getattr, models, register_model, unbox

from nearbench.kernels.compile import kernel

_Record = TypeVar("_Record")


class _PinnedType(types.Type):
    def __init__(self, record: Any) -> None:
        self.record = record
        super().__init__(f"Pinned({record})")

    @property
    def key(self) -> Any:
        return self.record


@register_model(_PinnedType)
class _PinnedModel(models.PrimitiveModel):
    def __init__(self, manager: Any, pinned: _PinnedType) -> None:
        super().__init__(manager, pinned, cgutils.voidptr_t)


@unbox(_PinnedType)
def _unbox(_: Any, pinned: Any, context: Any) -> Any:
    address = context.pyapi.object_getattr_string(pinned, "address")
    pointer = context.pyapi.long_as_voidptr(address)
    context.pyapi.decref(address)
    return NativeValue(pointer)


@infer_getattr
class _PinnedAttributes(AttributeTemplate):
    key = _PinnedType

    def resolve_record(self, pinned: _PinnedType) -> Any:
        return pinned.record


@lower_getattr(_PinnedType, "record")
def _read(context: Any, builder: Any, pinned: _PinnedType, address: Any) -> Any:
    pointer = builder.bitcast(address, context.get_data_type(pinned.record).as_pointer())
    return context.unpack_value(builder, pinned.record, pointer)


@intrinsic
def _write(_: Any, record: Any, memory: Any) -> Any:
    def emit(context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        stored = context.get_data_type(record)
        array = context.make_array(memory)(context, builder, values[1])
        needed = array.nitems.type(context.get_abi_sizeof(stored))
        with builder.if_then(builder.icmp_signed(">=", array.nitems, needed)):
            context.pack_value(builder, record, values[0], builder.bitcast(array.data, stored.as_pointer()))
        return needed

    return types.int64(record, memory), emit


@box(_PinnedType)
def _box_as_its_type(pinned: _PinnedType, _: Any, context: Any) -> Any:
    return context.pyapi.unserialize(context.pyapi.serialize_object(pinned))


@intrinsic
def _pinned_type(_: Any, record: Any) -> Any:
    def emit(context: Any, *_unused: Any) -> Any:
        return context.get_dummy_value()

    return _PinnedType(record)(record), emit


@kernel
def _store(record: Any, memory: Any) -> tuple[int, Any]:
    """Write `record` as compiled code reads it, if it fits. Return its bytes, and its type: `typeof` takes 0.2 ms."""
    return _write(record, memory), _pinned_type(record)


class Pinned(Generic[_Record]):
    """A named tuple of arrays and numbers. Python and kernels both read it as `.record`."""

    def __init__(self, record: _Record) -> None:
        self.record = record
        size, self._numba_type_ = _store(record, np.empty(0, np.uint8))
        self._memory = np.empty(size, np.uint8)
        _store(record, self._memory)
        self.address = self._memory.ctypes.data

    def __reduce__(self) -> tuple[Any, ...]:
        return Pinned, (self.record,)


class Spares(Generic[_Record]):
    """Working memory that searches hand on to each other. Threads never hold the same piece."""

    def __init__(self) -> None:
        self._idle: list[tuple[Any, Pinned[_Record]]] = []

    def take(self, purpose: Any, make: Callable[[Any], _Record]) -> Pinned[_Record]:
        """A piece that was made for the same purpose, or a new one. Those for other purposes are dropped."""
        while True:
            try:
                made_for, piece = self._idle.pop()
            except IndexError:
                return Pinned(make(purpose))
            if made_for == purpose:
                return piece

    def give_back(self, purpose: Any, piece: Pinned[_Record]) -> None:
        self._idle.append((purpose, piece))

    def __reduce__(self) -> tuple[Any, ...]:
        return Spares, ()
