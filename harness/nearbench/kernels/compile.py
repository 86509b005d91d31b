"""How kernels are compiled and cached, and the few machine instructions that numba lacks."""

import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, event, types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from nearbench.base import metrics
from nearbench.base.cache import cache_folder
from nearbench.base.hashing import digest
from nearbench.base.metrics import EUCLIDEAN, INNER_PRODUCT, MANHATTAN
from nearbench.base.progress import progress

# Kernels never allocate, and without the runtime they count no references in their hot loops.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_kernels: list[Any] = []


@cache
def _cache_for(folder: Path) -> Path:
    """numba notices edits only in a kernel's own file, so the cache is named after all that a kernel may use."""
    sources = {*folder.glob("*.py"), *Path(__file__).parent.glob("*.py"), Path(metrics.__file__)}
    # Environments with different versions of numba would replace each other's files.
    return cache_folder("kernels") / digest(numba.__version__, *(path.read_bytes() for path in sorted(sources)))


class _KernelCache(FunctionCache):
    """It differs from numba's own in two ways.

    A file that was cut short is compiled again. And a load does not first set up the whole compiler, which
    takes longer than the load itself.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)  # numba's own functions inside a kernel may name its symbols
        try:
            with self._guard_against_spurious_io_errors():
                return self._load_overload(signature, context)
        except (EOFError, pickle.UnpicklingError):
            self.flush()
            return None


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, into the user's cache."""
    compiled = numba.njit(**_OPTIONS)(function)
    before = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = before or str(_cache_for(Path(function.__code__.co_filename).parent))
    try:
        compiled._cache = _KernelCache(function)
    finally:
        numba.config.CACHE_DIR = before
    _kernels.append(compiled)
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """A helper for hot loops, where passing arrays would cost more than the work."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


class _Notice(event.Listener):
    given = False

    def on_start(self, compilation: Any) -> None:
        if not self.given and compilation.data["dispatcher"] in _kernels:
            self.given = True
            progress.say_compiling()

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Notice())


def call(builder: Any, name: str, result: Any, *arguments: Any, fastmath: tuple[str, ...] = ()) -> Any:
    """Emit a call of an LLVM intrinsic."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, arguments, fastmath=fastmath)


def splat(builder: Any, scalar: Any, lanes: int) -> Any:
    """Emit a vector with `scalar` in every lane."""
    blank = ir.Constant(ir.VectorType(scalar.type, lanes), ir.Undefined)
    first = builder.insert_element(blank, scalar, cgutils.int32_t(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(cgutils.int32_t, lanes), None))


def vector_name(vector: Any) -> str:
    return f"v{vector.type.count}{vector.type.element.intrinsic_name}"


def fold_gap(builder: Any, metric: int, total: Any, left: Any, right: Any) -> Any:
    """Emit one column's step of a distance, on vectors of floats. Euclidean stays squared."""
    kind = total.type
    name = vector_name(total)
    if metric == INNER_PRODUCT:
        return call(builder, f"llvm.fmuladd.{name}", kind, builder.fneg(left), right, total)
    gap = builder.fsub(left, right)
    if metric == EUCLIDEAN:
        return call(builder, f"llvm.fmuladd.{name}", kind, gap, gap, total)
    gap = call(builder, f"llvm.fabs.{name}", kind, gap)
    if metric == MANHATTAN:
        return builder.fadd(total, gap)
    return builder.select(builder.fcmp_ordered(">", total, gap), total, gap)  # a NaN gap wins


# Bounds depend on strict arithmetic, so only these reductions are free to reorder and vectorise.
@intrinsic
def add(_: Any, total: Any, term: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.fadd(*values, flags=("reassoc", "nsz"))

    return types.float64(types.float64, types.float64), emit


@intrinsic
def add_product(_: Any, total: Any, left: Any, right: Any) -> Any:
    """In the type of `total`."""

    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        product = builder.fmul(*values[1:], flags=("contract",))
        return builder.fadd(values[0], product, flags=("reassoc", "nsz", "contract"))

    return total(total, total, total), emit


@intrinsic
def larger(_: Any, left: Any, right: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return call(builder, "llvm.maxnum.f64", ir.DoubleType(), *values, fastmath=("nnan", "nsz"))

    return types.float64(types.float64, types.float64), emit


@intrinsic
def lowest_bit(_: Any, mask: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.int64), emit


@intrinsic
def bit_count(_: Any, mask: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.int64), emit


def emit_prefetch(builder: Any, pointer: Any) -> None:
    read, keep_close, data = (cgutils.int32_t(flag) for flag in (0, 3, 1))
    call(builder, "llvm.prefetch.p0", ir.VoidType(), pointer, read, keep_close, data)


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, values: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(values[0], cgutils.voidptr_t))

    return types.void(types.int64), emit


@inlined
def fetch(values: Any) -> None:
    """Start to bring a contiguous array into the cache."""
    for offset in range(0, values.nbytes, 64):
        prefetch(np.int64(values.ctypes.data) + offset)
