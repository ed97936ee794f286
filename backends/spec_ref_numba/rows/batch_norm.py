"""Batch norm. A thread takes a whole channel through every stage, while that is in the cache.

Where the channels vary fastest, the batch is one sample of the channels-last instance norm.
"""

from __future__ import annotations

import numpy as np

from spec_ref_numba import buffers, instance_norm_channels_last
from spec_ref_numba.elementwise.arithmetic import cast
from spec_ref_numba.elementwise.mapping import mapped
from spec_ref_numba.launch import claim
from spec_ref_numba.rows import norm_parts as parts
from spec_ref_numba.rows.norm_parts import inverse_deviation, or_constant
from spec_ref_numba.simd import moved, number_at, store_number
from spec_ref_numba.templates import Doubles, First, Work, Working, template, working

Saved = tuple[np.ndarray, float]
"""The means and the variances, ``(2, C)`` in float64, and eps."""


@template
def _forward(
    work: Work,
    x: First,
    y: First,
    weight: First,
    bias: First,
    moments: Doubles,
    samples: int,
    channels: int,
    length: int,
    eps: float,
    streams: bool,
) -> None:
    pitch = channels * length
    c, end = claim(work)
    while c < end:
        mean, variance = parts.moments(moved(x, c * length), samples, length, pitch, eps, True)
        moments[c], moments[channels + c] = mean, variance
        scale, shift = number_at(weight, c) * inverse_deviation(variance, eps), number_at(bias, c)
        for n in range(samples):
            at = n * pitch + c * length
            parts.affine(length, ((moved(y, at), streams),), (moved(x, at), mean, scale, shift))
        c, end = (c + 1, end) if c + 1 < end else claim(work)


@template
def _backward(
    work: Work,
    dy: First,
    x: First,
    dx: First,
    weight: First,
    moments: Doubles,
    dweight: First,
    dbias: First,
    samples: int,
    channels: int,
    length: int,
    eps: float,
    training: bool,
    streams: bool,
) -> None:
    pitch = channels * length
    c, end = claim(work)
    while c < end:
        mean, inverse = moments[c], inverse_deviation(moments[channels + c], eps)
        planes = (moved(dy, c * length), pitch), (moved(x, c * length), pitch), mean, inverse
        along, plain = parts.gradient_sums((samples, length), (), planes)
        store_number(dweight, c, along)
        store_number(dbias, c, plain)
        gain = number_at(weight, c)
        along, plain = along * gain / (samples * length), plain * gain / (samples * length)
        for n in range(samples):
            at = n * pitch + c * length
            output, g = (moved(dx, at), streams), moved(dy, at)
            if training:
                inputs = g, moved(x, at), mean, inverse, gain, along, plain
                parts.input_gradient(length, (output,), inputs)
            else:
                parts.affine(length, (output,), (g, 0.0, gain * inverse, 0.0))
        c, end = (c + 1, end) if c + 1 < end else claim(work)


@template
def _blend(
    means: First, variances: First, moments: Doubles, channels: int, momentum: float, count: float
) -> None:
    for c in range(channels):
        old = number_at(means, c)
        store_number(means, c, old + momentum * (moments[c] - old))
        old, new = number_at(variances, c), moments[channels + c] * (count / (count - 1))
        store_number(variances, c, old + momentum * (new - old))


@template
def _frozen_scales(
    means: First,
    variances: First,
    weight: First,
    moments: Doubles,
    scales: Working,
    channels: int,
    eps: float,
) -> None:
    for c in range(channels):
        variance = number_at(variances, c)
        moments[c], moments[channels + c] = number_at(means, c), variance
        scales[c] = number_at(weight, c) * inverse_deviation(variance, eps)


def _has_planes(x: np.ndarray) -> bool:
    return x.flags.c_contiguous and (x.shape[2] > 1 or x.shape[1] == 1)


def _as_one_sample(array: np.ndarray) -> np.ndarray:
    """``(1, C, N * L)``, channels-last."""
    return array.transpose(0, 2, 1).reshape(1, -1, array.shape[1]).transpose(0, 2, 1)


def _as_pairs(rows: np.ndarray) -> np.ndarray:
    return rows[:, None].transpose(1, 2, 0)


def _channels_last_like(x: np.ndarray) -> np.ndarray:
    samples, channels, length = x.shape
    return buffers.empty((samples, length, channels), x.dtype).transpose(0, 2, 1)


def forward(
    x: np.ndarray,
    weight: np.ndarray | None,
    bias: np.ndarray | None,
    running_mean: np.ndarray | None,
    running_var: np.ndarray | None,
    momentum: float,
    eps: float,
    training: bool,
) -> tuple[np.ndarray, Saved]:
    (samples, channels, length), dtype, eps = x.shape, x.dtype, float(eps)
    weight, bias = or_constant(weight, 1, x), or_constant(bias, 0, x)
    moments = np.empty((2, channels))
    if not training:
        assert running_mean is not None
        scales = np.empty((channels, 1), working(dtype))
        _frozen_scales[dtype].call(
            running_mean, running_var, weight, moments, scales, channels, eps
        )
        return mapped(parts.AFFINE, (x, running_mean[:, None], scales, bias[:, None])), (
            moments,
            eps,
        )
    if _has_planes(x):
        y = buffers.empty(x.shape, dtype)
        arguments = x, y, weight, bias, moments, samples, channels, length, eps
        _forward[dtype].stream(channels, 3 * x.nbytes, y, length, *arguments)
    else:
        y = _channels_last_like(x)
        operands = _as_one_sample(x), _as_one_sample(y), weight, bias
        instance_norm_channels_last.forward(operands, (_as_pairs(moments), eps, False))
    if running_mean is not None:
        _blend[dtype].call(running_mean, running_var, moments, channels, momentum, samples * length)
    return y, (moments, eps)


def backward(
    dy: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray | None,
    saved: Saved,
    training: bool,
    parameter_gradients: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    (samples, channels, length), dtype, (moments, eps) = x.shape, x.dtype, saved
    weight = or_constant(weight, 1, x)
    if _has_planes(x):
        dx = buffers.empty(x.shape, dtype)
        dweight, dbias = np.empty(channels, dtype), np.empty(channels, dtype)
        arguments = dy, x, dx, weight, moments, dweight, dbias, samples, channels, length
        _backward[dtype].stream(channels, 4 * x.nbytes, dx, length, *arguments, eps, training)
        return dx, dweight, dbias
    dx, sums = _channels_last_like(x), np.empty((2, channels))
    operands = *map(_as_one_sample, (dy, x, dx)), weight
    settings = _as_pairs(moments), _as_pairs(sums), eps, not training
    instance_norm_channels_last.backward(operands, settings)
    return dx, cast(sums[0], dtype), cast(sums[1], dtype)
