"""How kernels are compiled, and what numba lacks for using the cache well."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable
from numpy.typing import DTypeLike, NDArray

# Enough for LLVM to vectorise a sum. Full fastmath would assume infinities and NaNs away.
_VECTOR_MATH = {"reassoc", "nsz", "contract"}


def _compile(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # numba found no folder to cache in: a read-only install and home
        return numba.njit(**options)(function)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `function`, cached on disk and free of the GIL."""
    return _compile(function)


def inner(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a step of a hot loop, which allocates no array and returns none.

    Without numba's reference counting, passing a tuple of arrays costs no atomic operations, over
    which threads would otherwise fight. It is inlined, as a call would copy each array's fields.
    Sums may be reordered.
    """
    return _compile(function, _nrt=False, forceinline=True, fastmath=_VECTOR_MATH)


@register_jitable
def aligned_zeros(size: int, dtype: DTypeLike) -> NDArray[Any]:
    """Zeros that start on a cache line. Kernels can call this too."""
    raw: NDArray[Any] = np.zeros(size + 64, dtype)
    return raw[-np.int64(raw.ctypes.data) % 64 // raw.itemsize :][:size]


@intrinsic
def _prefetch(context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        address = builder.bitcast(builder.gep(data, [arguments[1]]), cgutils.voidptr_t)
        flag = ir.IntType(32)
        hint = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, flag, flag, flag]),
            "llvm.prefetch.p0",
        )
        builder.call(hint, [address, flag(0), flag(3), flag(1)])  # read, keep cached, data
        return context.get_dummy_value()

    return numba.void(array, index), generate


# prefetch(array, flat_index) starts loading that element, so that cache misses overlap.
prefetch: Any = _prefetch
