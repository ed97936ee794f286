"""A stand-in for CuPy's bindings of cuBLAS. Its methods have their names and arguments.

NumPy makes the products, in the compute type. It refuses what cuBLAS would, whatever is undefined
there, and the modes of lower precision, which it does not imitate.
"""

from __future__ import annotations

import ctypes
import operator
from collections import deque
from typing import NamedTuple

import numpy as np

from spec_ref.kernels.floats import BFLOAT16
from spec_ref.kernels.rounding import ieee
from spec_ref_cupy_emulated.emulator import KernelFault
from spec_ref_cupy_emulated.stand_in import StandIn

FLOAT16, FLOAT32, FLOAT64 = map(np.dtype, ("float16", "float32", "float64"))
# By cudaDataType and cublasComputeType_t.
DATA_TYPES = {0: FLOAT32, 1: FLOAT64, 2: FLOAT16, 14: BFLOAT16}
COMPUTE_TYPES = {68: FLOAT32, 70: FLOAT64}
# The compute type, that of both operands, and that of the result.
SUPPORTED = {
    (FLOAT64, FLOAT64, FLOAT64),
    *((FLOAT32, t, result) for t in (FLOAT16, BFLOAT16, FLOAT32) for result in (t, FLOAT32)),
}
DEFAULT_MATH, DISALLOW_REDUCED_PRECISION_REDUCTION = 0, 16
GEMM_DEFAULT = -1


class ProductRecord(NamedTuple):
    m: int
    n: int
    k: int
    matrices: int


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise KernelFault(f"cuBLAS: {problem}")


class Cublas:
    def __init__(self, gpu: StandIn) -> None:
        self.recent_products: deque[ProductRecord] = deque(maxlen=64)
        self._gpu = gpu
        self._devices: dict[int, int] = {}
        self._modes: dict[int, int] = {}

    def create(self) -> int:
        handle = self._gpu.streamCreate()
        self._devices[handle], self._modes[handle] = self._gpu.getDevice(), DEFAULT_MATH
        return handle

    def setMathMode(self, handle: int, mode: int) -> None:
        _require(handle in self._modes, f"{handle:#x} is no handle")
        known = DEFAULT_MATH, DISALLOW_REDUCED_PRECISION_REDUCTION
        _require(mode in known, f"the math mode {mode} is not emulated")
        self._modes[handle] = mode

    def gemmEx(self, *arguments: int) -> None:
        front, a, b = arguments[:7], arguments[7:10], arguments[10:13]
        beta, c, manner = arguments[13], arguments[14:17], arguments[17:]
        self.gemmStridedBatchedEx(*front, *a, 0, *b, 0, beta, *c, 0, 1, *manner)

    @ieee
    def gemmStridedBatchedEx(self, handle: int, *arguments: int) -> None:
        """Column-major ``C = alpha * op(A) @ op(B) + beta * C``, for each of `count`.

        A matrix is given as its address, data type, leading dimension and stride.
        """
        numbers = tuple(map(operator.index, arguments))
        transa, transb, m, n, k, alpha = numbers[:6]
        a, b, beta, c = numbers[6:10], numbers[10:14], numbers[14], numbers[15:19]
        count, compute_type, algorithm = numbers[19:]
        if max(m, n, k, count, a[2], b[2], c[2]) >= 2**31:
            raise OverflowError("value too large to convert to int")
        _require(self._devices.get(handle) == self._gpu.getDevice(), "not this device's handle")
        _require({transa, transb} <= {0, 1}, f"unknown operations {transa} and {transb}")
        _require(min(m, n, k, count) > 0, f"m, n, k and the count are {m}, {n}, {k} and {count}")
        _require(algorithm == GEMM_DEFAULT, f"the algorithm {algorithm} is not emulated")
        working = self._compute_type(handle, compute_type, a[1], b[1], c[1])
        left = self._matrices("A", *a, count, *((k, m) if transa else (m, k)))
        right = self._matrices("B", *b, count, *((n, k) if transb else (k, n)))
        result = self._matrices("C", *c, count, m, n)
        (*_, pitch, stride), span = c, (n - 1) * c[2] + m
        are_apart = stride >= span or (stride >= m and (count - 1) * stride + m <= pitch)
        _require(count == 1 or are_apart, "the results overlap each other")
        overlaps = any(np.may_share_memory(result, operand) for operand in (left, right))
        _require(not overlaps, "C overlaps an operand")
        scale, kept = (self._scalar(address, working) for address in (alpha, beta))

        self.recent_products.append(ProductRecord(m, n, k, count))
        if self._gpu.manner.last_blocks is not None:  # The tensors are too large to emulate whole.
            return
        # A matrix that the whole stack shares is converted once.
        left, right = (x[: count if x.strides[0] else 1].astype(working) for x in (left, right))
        left, right = (x.swapaxes(1, 2) if t else x for x, t in ((left, transa), (right, transb)))
        total = scale * (left @ right)
        # With a beta of 0, C may hold anything.
        result[...] = total + kept * result.astype(working) if kept else total

    def _compute_type(self, handle: int, compute_type: int, a: int, b: int, c: int) -> np.dtype:
        _require(compute_type in COMPUTE_TYPES, f"the compute type {compute_type} is not emulated")
        _require({a, b, c} <= DATA_TYPES.keys(), f"the data types {a}, {b}, {c} are not emulated")
        types = working, _, result = COMPUTE_TYPES[compute_type], DATA_TYPES[a], DATA_TYPES[c]
        _require(a == b and types in SUPPORTED, f"{working} does not go with the types {a, b, c}")
        _require(
            result == working or self._modes[handle] == DISALLOW_REDUCED_PRECISION_REDUCTION,
            f"in the default math mode, partial sums may be rounded to {result}",
        )
        return working

    def _scalar(self, address: int, dtype: np.dtype) -> np.generic:
        on_host = address and not self._gpu.memory.find(address)
        _require(on_host, "alpha and beta must be on the host, in the default pointer mode")
        return np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype)[0]

    def _matrices(
        self, name: str, address: int, kind: int, pitch: int, stride: int, *shape: int
    ) -> np.ndarray:
        """A view ``(count, rows, columns)`` of device memory."""
        (count, rows, columns), size = shape, DATA_TYPES[kind].itemsize
        _require(pitch >= rows, f"{name} has {rows} rows, but a leading dimension of {pitch}")
        _require(stride >= 0, f"{name} has the stride {stride}")
        _require(address % size == 0, f"{name} is misaligned")
        extent = ((count - 1) * stride + (columns - 1) * pitch + rows) * size
        found = self._gpu.memory.find(address)
        is_inside = found and address + extent <= found.begin + found.size
        _require(is_inside, f"the {extent} bytes of {name} are not in one device allocation")
        owner = self._gpu.pointerGetAttributes(address).device
        _require(owner == self._gpu.getDevice(), f"{name} is on device {owner}")
        content = np.frombuffer((ctypes.c_char * extent).from_address(address), DATA_TYPES[kind])
        return np.ndarray(shape, content.dtype, content, 0, (stride * size, size, pitch * size))
