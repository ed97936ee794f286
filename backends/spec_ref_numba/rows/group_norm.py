"""Group, layer and RMS norm. A thread takes a row through every stage, while it is in the cache."""

from __future__ import annotations

import numpy as np

from spec_ref_numba import buffers, loops
from spec_ref_numba.lanes import Lanes
from spec_ref_numba.launch import claim
from spec_ref_numba.loops import loop
from spec_ref_numba.rows import group_norm_channels_last as columns
from spec_ref_numba.rows import norm_parts as parts
from spec_ref_numba.rows.norm_parts import inverse_deviation, or_constant
from spec_ref_numba.simd import moved, number_at
from spec_ref_numba.templates import Doubles, First, Work, Working, template, working

# The parameters' gradients have one running sum for so many samples.
FEWEST_SAMPLES, MOST_SAMPLES = 4, 32
FEWEST_BLOCKS = 8


def _gradients(
    dy: Lanes, x: Lanes, weight: Lanes, dweight: Lanes, dbias: Lanes, *numbers: Lanes
) -> tuple[Lanes, Lanes, Lanes]:
    mean, inverse, along, plain = numbers
    z = (x - mean) * inverse
    return (dy * weight - plain - z * along) * inverse, dweight + dy * z, dbias + dy


_normalize = loop(lambda x, weight, bias, mean, inverse: (x - mean) * inverse * weight + bias)
_weighted_sums = loop(
    lambda dy, weight, *others: parts.terms(dy * weight, *others), totals=2, light=True
)
_write_gradients = loop(_gradients)


@template
def _forward(
    work: Work,
    x: First,
    y: First,
    weight: First,
    bias: First,
    saved: Doubles,
    groups: int,
    members: int,
    length: int,
    eps: float,
    centred: bool,
    streams: bool,
) -> None:
    """An item is a row, of `members` channels. Its mean and inverse deviation are `saved`."""
    size = members * length
    lead = max(size, parts.LEAD)
    row, end = claim(work)
    while row < end:
        first = row % groups * members if groups > 1 else 0
        source, target = moved(x, row * size), moved(y, row * size)
        ahead = source if streams else target
        mean, variance = parts.moments(source, 1, size, 0, eps, centred, ahead)
        inverse = inverse_deviation(variance, eps)
        saved[2 * row], saved[2 * row + 1] = mean, inverse
        if length == 1:
            inputs = (
                source,
                moved(weight, first),
                moved(bias, first),
                mean,
                inverse,
                (moved(source, lead),),
            )
            _normalize(size, ((target, streams),), inputs)
        else:
            for k in range(members):
                scale, shift = number_at(weight, first + k) * inverse, number_at(bias, first + k)
                plane = (
                    moved(source, k * length),
                    mean,
                    scale,
                    shift,
                    (moved(source, k * length + lead),),
                )
                parts.affine(length, ((moved(target, k * length), streams),), plane)
        row, end = (row + 1, end) if row + 1 < end else claim(work)


@template
def _backward_of_planes(
    work: Work,
    dy: First,
    x: First,
    dx: First,
    weight: First,
    saved: Doubles,
    dweights: Doubles,
    dbiases: Doubles,
    groups: int,
    members: int,
    length: int,
    share: float,
    centred: bool,
    streams: bool,
) -> None:
    """An item is a row. Each of its planes leaves its own terms of the parameters' gradients."""
    lead = max(members * length, parts.LEAD)
    row, end = claim(work)
    while row < end:
        mean, inverse = saved[2 * row], saved[2 * row + 1]
        gains, along, plain = moved(weight, row % groups * members), 0.0, 0.0
        for k in range(members):
            p, gain = row * members + k, number_at(gains, k)
            ahead = moved(dy if streams else dx, p * length)
            plane = moved(dy, p * length), moved(x, p * length), mean, inverse, (ahead,)
            dweights[p], dbiases[p] = parts.gradient_sums(length, (), plane)
            along, plain = along + gain * dweights[p], plain + gain * dbiases[p]
        along, plain = along * share, plain * share if centred else 0.0
        for k in range(members):
            at = (row * members + k) * length
            inputs = moved(dy, at), moved(x, at), mean, inverse, number_at(gains, k), along, plain
            later = (moved(dy, at + lead),), (moved(x, at + lead),)
            parts.input_gradient(length, ((moved(dx, at), streams),), inputs + later)
        row, end = (row + 1, end) if row + 1 < end else claim(work)


@template
def _backward_of_rows(
    work: Work,
    dy: First,
    x: First,
    dx: First,
    weight: First,
    saved: Doubles,
    dweights: Working,
    dbiases: Working,
    groups: int,
    members: int,
    samples: int,
    block: int,
    centred: bool,
    streams: bool,
) -> None:
    """For planes of one value. An item is one group of a `block` of samples."""
    share, lead = 1 / members, max(groups * members, parts.LEAD)
    item, end = claim(work)
    while item < end:
        first, group = item // groups * block, item % groups
        gains = moved(weight, group * members)
        dweight, dbias = moved(dweights, item * members), moved(dbiases, item * members)
        loops.fill(members, (dweight,), (dweight, 0.0))
        loops.fill(members, (dbias,), (dbias, 0.0))
        for sample in range(first, min(first + block, samples)):
            row = sample * groups + group
            g, values = moved(dy, row * members), moved(x, row * members)
            mean, inverse = saved[2 * row], saved[2 * row + 1]
            target = moved(dx, row * members)
            ahead = (g if streams else target,)
            along, plain = _weighted_sums(members, (), (g, gains, values, mean, inverse, ahead))
            along, plain = along * share, plain * share if centred else 0.0
            outputs = (target, streams), dweight, dbias
            inputs = g, values, gains, dweight, dbias, mean, inverse, along, plain
            _write_gradients(members, outputs, (*inputs, (moved(g, lead),), (moved(values, lead),)))
        item, end = (item + 1, end) if item + 1 < end else claim(work)


def forward(
    x: np.ndarray,
    weight: np.ndarray | None,
    bias: np.ndarray | None,
    groups: int,
    eps: float,
    centred: bool,
) -> tuple[np.ndarray, np.ndarray]:
    weight, bias = or_constant(weight, 1, x), or_constant(bias, 0, x)
    if not x.flags.c_contiguous:
        saved = columns.statistics(*columns.moments(x, groups, centred), eps)
        return columns.normalized(x, weight, bias, saved), saved
    samples, channels, length = x.shape
    y, saved = buffers.empty(x.shape, x.dtype), np.empty((samples, groups, 2))
    if parts.has_short_planes(x):
        weight, bias = weight.repeat(length), bias.repeat(length)
        channels, length = channels * length, 1
    members = channels // groups
    arguments = x, y, weight, bias, saved, groups, members, length, eps, centred
    run = length if length > 1 else members
    _forward[x.dtype].stream(samples * groups, 3 * x.nbytes, y, run, *arguments)
    return y, saved


def backward(
    dy: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray | None,
    saved: np.ndarray,
    groups: int,
    centred: bool,
    parameter_gradients: bool,
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    (samples, channels, length), dtype = x.shape, x.dtype
    weight, members = or_constant(weight, 1, x), channels // groups
    if not x.flags.c_contiguous:
        dx, terms = columns.backward(dy, x, weight, saved, centred)
    else:
        dx = buffers.empty(x.shape, dtype)
        settings: tuple[float, ...]
        if length > 1 and not parts.has_short_planes(x):
            terms, kernel, run = np.empty((2, samples, channels)), _backward_of_planes, length
            settings = length, 1 / (members * length)
        else:
            block = min(max(samples // FEWEST_BLOCKS, FEWEST_SAMPLES), MOST_SAMPLES)
            terms = buffers.empty((2, -(-samples // block), channels, length), working(dtype))
            weight, members = weight.repeat(length) if length > 1 else weight, members * length
            kernel, run, settings = _backward_of_rows, members, (samples, block)
        arguments = dy, x, dx, weight, saved, terms[0], terms[1], groups, members, *settings
        kernel[dtype].stream(terms.shape[1] * groups, 4 * x.nbytes, dx, run, *arguments, centred)
    if not parameter_gradients:
        return dx, None, None
    return dx, *parts.parameter_gradients(terms, dtype)
