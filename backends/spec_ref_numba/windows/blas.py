"""SciPy's BLAS, called from within kernels. Each of our threads multiplies a tile of its own.

BLAS is held to one thread meanwhile. Its others would spin after each call, and fight ours.
"""

from __future__ import annotations

import os
import threading
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from spec_ref_numba import launch
from spec_ref_numba.compiling import Kernel, part
from spec_ref_numba.simd import rounded, working_zero

LONGEST = 2**31 - 1
# A core does about so many multiplications in the time that it moves a byte.
PRODUCTS_PER_BYTE = 4
_PLAIN, _TRANSPOSED = ord("N"), ord("T")

Routines = tuple[int, int]
"""The addresses of gemm and gemv. As arguments, they leave a kernel fit for the cache."""


@cache
def _routines(itemsize: int) -> Routines:
    letter = "d" if itemsize == 8 else "s"
    gemm, gemv = (
        get_cython_function_address("scipy.linalg.cython_blas", letter + name)
        for name in ("gemm", "gemv")
    )
    return gemm, gemv


@cache
def _libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


class _OneThread:
    """The setting is the whole process's, so the last caller to leave restores it."""

    def __init__(self) -> None:
        self._lock, self._callers = threading.Lock(), 0
        self._earlier: list[tuple[Any, int]] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._earlier = [(library, library.num_threads) for library in _libraries()]
            self._callers += 1
        # Where BLAS uses OpenMP, the setting is each thread's own.
        for library, _ in self._earlier:
            library.set_num_threads(1)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            for library, threads in () if self._callers else self._earlier:
                library.set_num_threads(threads)


_one_thread = _OneThread()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: globals().update(_one_thread=_OneThread()))


def run(
    function: Kernel,
    items: int,
    products: int,
    arrays: tuple[np.ndarray, ...],
    settings: tuple[Any, ...],
) -> None:
    """`launch.run` for a kernel whose last argument is the `Routines`, on float32 or float64."""
    if (longest := max(array.shape[-1] for array in arrays)) > LONGEST:
        raise ValueError(f"BLAS takes rows and planes of at most {LONGEST} values, got {longest}")
    effort = products // PRODUCTS_PER_BYTE + sum(array.nbytes for array in arrays)
    routines = _routines(arrays[0].itemsize)
    with _one_thread:
        launch.run(function, items, effort, arrays, (*settings, routines))


@intrinsic
def _call_by_reference(typing: Any, address: Any, arguments: Any) -> Any:
    def build(context: Any, builder: ir.IRBuilder, signature: Any, given: Any) -> Any:
        places = [
            value if isinstance(kind, types.CPointer) else cgutils.alloca_once_value(builder, value)
            for value, kind in zip(cgutils.unpack_tuple(builder, given[1]), arguments, strict=True)
        ]
        routine = ir.FunctionType(ir.VoidType(), [place.type for place in places])
        builder.call(builder.inttoptr(given[0], routine.as_pointer()), places)
        return context.get_dummy_value()

    return types.void(types.int64, arguments), build


@part
def multiply(
    routines: Routines, sizes: tuple[int, int, int], left: Any, right: Any, target: Any
) -> None:
    """Of `sizes` rows, terms and columns.

    `left` and `right` are each a pointer, the pitch of its rows, and whether it is transposed.
    `target` is a pointer, a pitch, and whether the product is added to what is there.
    """
    rows, terms, columns = np.int32(sizes[0]), np.int32(sizes[1]), np.int32(sizes[2])
    (a, a_pitch, a_turned), (b, b_pitch, b_turned), (c, c_pitch, adds) = left, right, target
    zero = working_zero(c)
    alpha, beta = rounded(1.0, zero), rounded(1.0 if adds else 0.0, zero)
    # BLAS takes matrices by columns, so it is given the transposed product.
    a_form = np.uint8(_TRANSPOSED if a_turned else _PLAIN)
    b_form = np.uint8(_TRANSPOSED if b_turned else _PLAIN)
    if rows == 1:
        step, one = np.int32(a_pitch if a_turned else 1), np.int32(1)
        down, across = (terms, columns) if b_turned else (columns, terms)
        matrix = b_form, down, across, alpha, b, np.int32(b_pitch)
        _call_by_reference(routines[1], (*matrix, a, step, beta, c, one))
    else:
        operands = b, np.int32(b_pitch), a, np.int32(a_pitch), beta, c, np.int32(c_pitch)
        _call_by_reference(routines[0], (b_form, a_form, columns, rows, terms, alpha, *operands))
