"""Instance norm on planes that fit in the cache, where a block of them goes through every stage.

Within a stage the planes are independent, so the CPU overlaps the slow ends of their sums.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref_numba import instance_norm_parts as parts
from spec_ref_numba import streaming
from spec_ref_numba.compiling import kernel
from spec_ref_numba.launch import claim
from spec_ref_numba.simd import moved, pointer

BLOCK_VALUES = 1024


@kernel
def _forward(
    work: Any,
    xs: Any,
    ys: Any,
    weight: Any,
    bias: Any,
    saved: Any,
    eps: float,
    frozen: bool,
    streams: bool,
) -> None:
    _, channels, length = xs.shape
    moments, block = pointer(saved), max(BLOCK_VALUES // length, 1)
    begin, end = claim(work)
    while begin < end:
        planes = range(begin, min(begin + block, end))
        if not frozen:
            for p in planes:
                x, y = moved(pointer(xs), p * length), moved(pointer(ys), p * length)
                mean, variance = parts.moments(x, length, eps, x if streams else y)
                moments[2 * p], moments[2 * p + 1] = mean, variance
        channel = begin % channels
        for p in planes:
            x, y = moved(pointer(xs), p * length), moved(pointer(ys), p * length)
            mean, variance = moments[2 * p], moments[2 * p + 1] + eps
            gain, shift = parts.parameter(weight, channel, 1.0), parts.parameter(bias, channel, 0.0)
            ahead = moved(x, block * length)
            parts.normalize(y, x, length, mean, variance, gain, shift, ahead, streams)
            channel = channel + 1 if channel + 1 < channels else 0
        begin, end = (begin + block, end) if begin + block < end else claim(work)


@kernel
def _backward(
    work: Any,
    dys: Any,
    xs: Any,
    dxs: Any,
    weight: Any,
    saved: Any,
    terms: Any,
    eps: float,
    frozen: bool,
    streams: bool,
) -> None:
    _, channels, length = xs.shape
    moments, sums, block = pointer(saved), pointer(terms), max(BLOCK_VALUES // length, 1)
    begin, end = claim(work)
    while begin < end:
        planes = range(begin, min(begin + block, end))
        for p in planes:
            g, x = moved(pointer(dys), p * length), moved(pointer(xs), p * length)
            ahead = x if streams else moved(pointer(dxs), p * length)
            pair = parts.gradient_terms(
                g, x, length, moments[2 * p], moments[2 * p + 1] + eps, ahead
            )
            sums[2 * p], sums[2 * p + 1] = pair
        channel = begin % channels
        for p in planes:
            parts.input_gradient(
                moved(pointer(dxs), p * length),
                moved(pointer(dys), p * length),
                moved(pointer(xs), p * length),
                length,
                moments[2 * p],
                moments[2 * p + 1] + eps,
                parts.parameter(weight, channel, 1.0),
                (sums[2 * p] * (1 / length), sums[2 * p + 1] * (1 / length)),
                frozen,
                block * length,
                streams,
            )
            channel = channel + 1 if channel + 1 < channels else 0
        begin, end = (begin + block, end) if begin + block < end else claim(work)


def forward(operands: tuple[np.ndarray, ...], settings: tuple[Any, ...]) -> None:
    y = operands[1]
    samples, channels, length = y.shape
    streaming.run(_forward, samples * channels, 2 * y.nbytes, operands, settings, y, length)


def backward(operands: tuple[np.ndarray, ...], settings: tuple[Any, ...]) -> None:
    dx = operands[2]
    samples, channels, length = dx.shape
    streaming.run(_backward, samples * channels, 3 * dx.nbytes, operands, settings, dx, length)
