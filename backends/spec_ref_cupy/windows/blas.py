"""Matrix products by cuBLAS, through CuPy's bindings, which put each on the current stream."""

from __future__ import annotations

import threading
from functools import cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from spec_ref import BackendUnavailable
from spec_ref.kernels.floats import BFLOAT16
from spec_ref_cupy import memory
from spec_ref_cupy.arrays import Array

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
# cudaDataType
DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, np.dtype(np.float16): 2, BFLOAT16: 14}
# CUBLAS_COMPUTE_32F, which in the default math mode never takes TF32, and CUBLAS_COMPUTE_64F.
COMPUTE_TYPES: dict[np.dtype, int] = {FLOAT32: 68, FLOAT64: 70}
# A cublasMath_t. Without it, the parts of a long sum may be rounded to 16 bits.
DISALLOW_REDUCED_PRECISION_REDUCTION = 16
GEMM_DEFAULT = -1
MAX_INT = 2**31 - 1
# A longer stack goes in several calls, as cuBLAS may lay it along a grid's z.
MAX_MATRICES = 65535

# A new handle reads alpha and beta from the host, in the compute type.
_ZERO_AND_ONE = {dtype: np.array([0, 1], dtype) for dtype in COMPUTE_TYPES}
_ADDRESS_OF_ZERO = {dtype: values.ctypes.data for dtype, values in _ZERO_AND_ONE.items()}
# A call sets its handle's stream and then uses it, so threads take turns.
_lock = threading.Lock()


class Matrices(NamedTuple):
    """Row-major matrices within an array, in a stack of two axes. All numbers count elements."""

    array: Array
    pitch: int
    """From one stored row to the next."""
    steps: tuple[int, int] = (0, 0)
    start: int = 0
    is_transposed: bool = False

    @property
    def transposed(self) -> Matrices:
        return Matrices(*self[:4], not self.is_transposed)

    def operand(self, first: int, second: int, row: int = 0) -> tuple[int, int, int]:
        """As cuBLAS takes one matrix of the stack, from this row on."""
        array, (one, other) = self.array, self.steps
        skipped = first * one + second * other + row * (1 if self.is_transposed else self.pitch)
        address = array.data.ptr + (self.start + skipped) * array.itemsize
        return address, DATA_TYPES[array.dtype], self.pitch


@cache
def _library() -> Any:
    try:
        from cupy_backends.cuda.libs import cublas
    except ImportError as error:
        cause = " ".join(str(error).split())
        raise BackendUnavailable(
            f"matrix products and convolutions need cuBLAS, which cannot be loaded ({cause}); "
            "pip install 'oneflow-nn-spec[cuda13]', or [cuda12] for that release of CUDA"
        ) from None
    return cublas


@cache
def _handle(device: int) -> int:
    """Of the current device. It is not CuPy's handle, whose modes other code may change."""
    handle = _library().create()
    _library().setMathMode(handle, DISALLOW_REDUCED_PRECISION_REDUCTION)
    return handle


def multiply(
    left: Matrices,
    right: Matrices,
    result: Matrices,
    stack: tuple[int, int],
    lengths: tuple[int, int, int],
    adds: bool = False,
) -> None:
    """Set each result to its product, or add that to it. It is rounded once.

    Args:
        result: not transposed, and of the operands' dtype or the one in which they are summed.
        lengths: the rows of a result, the terms of each sum, and the columns of a result.
    """
    cublas, (rows, terms, columns) = _library(), lengths
    if (longest := max(terms, columns, left.pitch, right.pitch, result.pitch)) > MAX_INT:
        raise RuntimeError(f"cuBLAS takes rows and sums of at most {MAX_INT}, got {longest}")
    working = memory.accumulator(left.array.dtype)
    zero = _ADDRESS_OF_ZERO[working]
    one = zero + working.itemsize
    beta, manner = one if adds else zero, (COMPUTE_TYPES[working], GEMM_DEFAULT)
    # One call takes the longer axis of the stack.
    axis = int(stack[1] > stack[0])
    starts = (range(0, n, MAX_MATRICES if a == axis else 1) for a, n in enumerate(stack))
    with _lock:
        handle = _handle(result.array.data.device_id)
        for *at, row in product(*starts, range(0, rows, MAX_INT)):
            # cuBLAS is column-major, so it makes the transposed result from swapped operands.
            first, second = at
            a, b = right.operand(first, second), left.operand(first, second, row)
            c = result.operand(first, second, row)
            flags = int(right.is_transposed), int(left.is_transposed)
            front = handle, *flags, columns, min(rows - row, MAX_INT), terms, one
            if (count := min(stack[axis] - at[axis], MAX_MATRICES)) == 1:
                cublas.gemmEx(*front, *a, *b, beta, *c, *manner)
            else:
                operands = *a, right.steps[axis], *b, left.steps[axis]
                cublas.gemmStridedBatchedEx(
                    *front, *operands, beta, *c, result.steps[axis], count, *manner
                )
