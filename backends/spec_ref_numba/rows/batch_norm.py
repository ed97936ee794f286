"""Batch norm. A thread takes a whole channel through every stage, while that is in the cache.

Where the channels vary fastest, the batch is one sample of the channels-last instance norm.
With short planes it is one sample of the channels-last group norm, where a plane is a group.
"""

from __future__ import annotations

import numpy as np

from spec_ref_numba import buffers, instance_norm_channels_last
from spec_ref_numba.elementwise.arithmetic import cast
from spec_ref_numba.elementwise.mapping import mapped
from spec_ref_numba.launch import claim
from spec_ref_numba.rows import group_norm_channels_last as columns
from spec_ref_numba.rows import norm_parts as parts
from spec_ref_numba.rows.norm_parts import inverse_deviation, or_constant
from spec_ref_numba.simd import moved, number_at, store_number
from spec_ref_numba.templates import Doubles, First, Work, Working, stack_space, template, working

Saved = tuple[np.ndarray, float]
"""The means and the variances, ``(2, C)`` in float64, and eps."""

# Short planes go in blocks of channels, which have about so many values in a sample.
BLOCK_VALUES, LARGEST_BLOCK = 512, 32
FACTORS = 4 * LARGEST_BLOCK


def _channels_in_block(length: int) -> int:
    return min(max(BLOCK_VALUES // length, 1), LARGEST_BLOCK)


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
    block: int,
    eps: float,
    streams: bool,
) -> None:
    """An item is a block of channels. It is written in the order of memory."""
    pitch, scales = channels * length, stack_space(moments, LARGEST_BLOCK)
    item, end = claim(work)
    while item < end:
        first = item * block
        count = min(block, channels - first)
        for c in range(first, first + count):
            planes = moved(x, c * length)
            ahead = planes if streams else moved(y, c * length)
            mean, variance = parts.moments(planes, samples, length, pitch, eps, True, ahead)
            moments[c], moments[channels + c] = mean, variance
            scales[c - first] = number_at(weight, c) * inverse_deviation(variance, eps)
        for n in range(samples):
            for c in range(first, first + count):
                at = n * pitch + c * length
                plane = moved(x, at), moments[c], scales[c - first], number_at(bias, c)
                later = moved(x, at + block * length)
                parts.affine(length, ((moved(y, at), streams),), (*plane, (later,)))
        item, end = (item + 1, end) if item + 1 < end else claim(work)


@template
def _frozen_forward(
    work: Work,
    x: First,
    y: First,
    means: First,
    scales: Working,
    bias: First,
    channels: int,
    length: int,
    streams: bool,
) -> None:
    begin, end = claim(work)
    while begin < end:
        c = begin % channels
        for at in range(begin * length, end * length, length):
            plane = moved(x, at), number_at(means, c), scales[c], number_at(bias, c)
            parts.affine(length, ((moved(y, at), streams),), plane)
            c = c + 1 if c + 1 < channels else 0
        begin, end = claim(work)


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
    block: int,
    eps: float,
    training: bool,
    streams: bool,
) -> None:
    pitch, share = channels * length, 1 / (samples * length)
    factors = stack_space(moments, FACTORS)
    item, end = claim(work)
    while item < end:
        first = item * block
        count = min(block, channels - first)
        for c in range(first, first + count):
            inverse, gain = inverse_deviation(moments[channels + c], eps), number_at(weight, c)
            planes = (moved(dy, c * length), pitch), (moved(x, c * length), pitch)
            ahead = (moved(dy if streams else dx, c * length),)
            along, plain = parts.gradient_sums(
                (samples, length), (), (*planes, moments[c], inverse, ahead)
            )
            store_number(dweight, c, along)
            store_number(dbias, c, plain)
            own = moved(factors, 4 * (c - first))
            own[0], own[1], own[2], own[3] = (
                inverse,
                gain,
                along * gain * share,
                plain * gain * share,
            )
        for n in range(samples):
            for c in range(first, first + count):
                at, own = n * pitch + c * length, moved(factors, 4 * (c - first))
                output, g = (moved(dx, at), streams), moved(dy, at)
                later = (moved(g, block * length),), (moved(x, at + block * length),)
                if training:
                    inputs = g, moved(x, at), moments[c], own[0], own[1], own[2], own[3]
                    parts.input_gradient(length, (output,), inputs + later)
                else:
                    parts.affine(length, (output,), (g, 0.0, own[0] * own[1], 0.0, *later))
        item, end = (item + 1, end) if item + 1 < end else claim(work)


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


def _is_grouped(x: np.ndarray) -> bool:
    return parts.has_short_planes(x) and x.flags.c_contiguous and len(x) > 1


def _as_groups(array: np.ndarray) -> np.ndarray:
    """``(1, C * L, N)``, channels-last."""
    return array.reshape(1, len(array), -1).transpose(0, 2, 1)


def _as_pairs(rows: np.ndarray) -> np.ndarray:
    return rows[:, None].transpose(1, 2, 0)


def _channels_last_like(x: np.ndarray) -> np.ndarray:
    samples, channels, length = x.shape
    return buffers.empty((samples, length, channels), x.dtype).transpose(0, 2, 1)


def _frozen(x: np.ndarray, *factors: np.ndarray) -> np.ndarray:
    """From each channel's mean, scale and shift."""
    samples, channels, length = x.shape
    if _is_grouped(x):
        repeated = (factor.repeat(length) for factor in factors)
        return mapped(parts.AFFINE, (x.reshape(samples, -1), *repeated)).reshape(x.shape)
    if not _has_planes(x):
        return mapped(parts.AFFINE, (x, *(factor[:, None] for factor in factors)))
    y = buffers.empty(x.shape, x.dtype)
    arguments = x, y, *factors, channels, length
    _frozen_forward[x.dtype].stream(samples * channels, 2 * x.nbytes, y, length, *arguments)
    return y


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
        scales = np.empty(channels, working(dtype))
        _frozen_scales[dtype].call(
            running_mean, running_var, weight, moments, scales, channels, eps
        )
        return _frozen(x, running_mean, scales, bias), (moments, eps)
    if _is_grouped(x):
        moments[:1], moments[1:] = columns.moments(_as_groups(x), channels, True)
        saved = columns.statistics(moments[:1], moments[1:], eps)
        y = columns.normalized(_as_groups(x), weight.repeat(length), bias.repeat(length), saved)
        y = y[0].T.reshape(x.shape)
    elif _has_planes(x):
        y, block = buffers.empty(x.shape, dtype), _channels_in_block(length)
        arguments = x, y, weight, bias, moments, samples, channels, length, block, eps
        _forward[dtype].stream(-(-channels // block), 3 * x.nbytes, y, length, *arguments)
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
    if training and _is_grouped(x):
        found = columns.statistics(moments[:1], moments[1:], eps)
        dx, terms = columns.backward(
            _as_groups(dy), _as_groups(x), weight.repeat(length), found, True
        )
        terms = terms.reshape(2, 1, channels, length)
        return dx[0].T.reshape(x.shape), *parts.parameter_gradients(terms, dtype)
    if _has_planes(x):
        dx, block = buffers.empty(x.shape, dtype), _channels_in_block(length)
        dweight, dbias = np.empty(channels, dtype), np.empty(channels, dtype)
        arguments = dy, x, dx, weight, moments, dweight, dbias, samples, channels, length, block
        _backward[dtype].stream(
            -(-channels // block), 4 * x.nbytes, dx, length, *arguments, eps, training
        )
        return dx, dweight, dbias
    dx, sums = _channels_last_like(x), np.empty((2, channels))
    operands = *map(_as_one_sample, (dy, x, dx)), weight
    settings = _as_pairs(moments), _as_pairs(sums), eps, not training
    instance_norm_channels_last.backward(operands, settings)
    return dx, cast(sums[0], dtype), cast(sums[1], dtype)
