"""Softmax along the middle of three axes. Where the last is longer than 1, a lane has a line."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from spec_ref_numba import buffers, elementary, loops
from spec_ref_numba.elementary import decay, exp
from spec_ref_numba.lanes import Lanes, at_least
from spec_ref_numba.launch import claim
from spec_ref_numba.loops import loop
from spec_ref_numba.rows.norm_parts import LEAD
from spec_ref_numba.simd import moved
from spec_ref_numba.templates import First, Work, Working, stack_space, template, working

# What a kernel writes beside each line's maximum and the logarithm of its sum.
NOTHING, PROBABILITIES, LOGARITHMS = range(3)
BAND = 512
# A running sum of so many terms is then added to the line's total, so that neither drifts far.
RUN = 64
COST = 4


def _power_twice(x: Lanes, top: Lanes) -> tuple[Lanes, Lanes]:
    return (power := decay(x - top)), power


_largest = loop(lambda x: x, totals=1, largest=True, light=True)
_power_sum = loop(lambda x, top: decay(x - top), totals=1, light=True)
_powers_and_sum = loop(_power_twice, totals=1, light=True)
_scale = loop(lambda y, factor: y * factor, light=True)
_shift = loop(lambda x, top, logarithm: x - top - logarithm)
_clear = loop(lambda like: (like.like(-math.inf), like.like(0), like.like(0)))
_raise = loop(lambda top, x: at_least(top, x))
_copy_two = loop(lambda first, second: (first, second))
_add_powers = loop(lambda x, top, total: total + decay(x - top))
_carry = loop(lambda total, run: (total + run, run.like(0)))
_finish = loop(lambda total, factor: (factor / total, elementary.log(total)))
_scaled_powers = loop(lambda x, top, scale: decay(x - top) * scale)

_plain_sum = loop(lambda dy: dy, totals=1, light=True)
_product_sum = loop(lambda dy, y: dy * y, totals=1, light=True)
_add_plain = loop(lambda dy, total: total + dy)
_add_products = loop(lambda dy, y, total: total + dy * y)
_gradient = loop(lambda dy, y, total: y * (dy - total))
_log_gradient = loop(lambda dy, y, total: dy - exp(y) * total)


@template
def _rows(
    work: Work,
    x: First,
    y: First,
    factors: Working,
    tops: Working,
    logarithms: Working,
    length: int,
    writes: int,
    is_for_loss: bool,
) -> None:
    row, end = claim(work)
    while row < end:
        source, target = moved(x, row * length), moved(y, row * length)
        ahead = (moved(source, max(length, LEAD)),)
        (top,) = _largest(length, (), (source,))
        if writes == PROBABILITIES:
            (total,) = _powers_and_sum(
                length, (target,), (source, top, ahead, (moved(target, LEAD),))
            )
            _scale(length, (target,), (target, (factors[row] if is_for_loss else 1.0) / total))
        else:
            (total,) = _power_sum(length, (), (source, top, ahead))
        if writes == LOGARITHMS:
            _shift(length, (target,), (source, top, math.log(total)))
        if is_for_loss:
            tops[row], logarithms[row] = top, math.log(total)
        row, end = (row + 1, end) if row + 1 < end else claim(work)


@template
def _columns(
    work: Work,
    x: First,
    y: First,
    factors: Working,
    tops: Working,
    logarithms: Working,
    length: int,
    inner: int,
    writes: int,
    is_for_loss: bool,
) -> None:
    """An item is a band of neighbouring lines."""
    top, total, run = stack_space(tops, BAND), stack_space(tops, BAND), stack_space(tops, BAND)
    bands = (inner + BAND - 1) // BAND
    item, end = claim(work)
    while item < end:
        outer, first = item // bands, item % bands * BAND
        width, start, line = min(BAND, inner - first), outer * length * inner + first, outer * inner
        _clear(width, (top, total, run), (top,))
        for k in range(length):
            _raise(width, (top,), (top, moved(x, start + k * inner)))
        for k in range(length):
            _add_powers(width, (run,), (moved(x, start + k * inner), top, run))
            if k % RUN == RUN - 1 or k == length - 1:
                _carry(width, (total, run), (total, run))
        if is_for_loss and writes == PROBABILITIES:
            loops.convert(width, (run,), (moved(factors, line + first),))
        else:
            loops.fill(width, (run,), (run, 1.0))
        scale, logarithm = total, run
        _finish(width, (scale, logarithm), (total, run))
        if is_for_loss:
            kept = moved(tops, line + first), moved(logarithms, line + first)
            _copy_two(width, kept, (top, logarithm))
        for k in range(0 if writes == NOTHING else length):
            source, target = moved(x, start + k * inner), moved(y, start + k * inner)
            if writes == PROBABILITIES:
                _scaled_powers(width, (target,), (source, top, scale))
            else:
                _shift(width, (target,), (source, top, logarithm))
        item, end = (item + 1, end) if item + 1 < end else claim(work)


@template
def _rows_backward(
    work: Work, dy: First, y: First, dx: First, length: int, log: bool, streams: bool
) -> None:
    row, end = claim(work)
    while row < end:
        g, values = moved(dy, row * length), moved(y, row * length)
        target = moved(dx, row * length), streams
        later = (moved(g, max(length, LEAD)),), (moved(values, max(length, LEAD)),)
        if log:
            (total,) = _plain_sum(length, (), (g,))
            _log_gradient(length, (target,), (g, values, total, *later))
        else:
            (total,) = _product_sum(length, (), (g, values, (g if streams else target[0],)))
            _gradient(length, (target,), (g, values, total, *later))
        row, end = (row + 1, end) if row + 1 < end else claim(work)


@template
def _columns_backward(
    work: Work, dy: First, y: First, dx: First, like: Working, length: int, inner: int, log: bool
) -> None:
    total, bands = stack_space(like, BAND), (inner + BAND - 1) // BAND
    item, end = claim(work)
    while item < end:
        first = item % bands * BAND
        width, start = min(BAND, inner - first), item // bands * length * inner + first
        loops.fill(width, (total,), (total, 0.0))
        for at in range(start, start + length * inner, inner):
            if log:
                _add_plain(width, (total,), (moved(dy, at), total))
            else:
                _add_products(width, (total,), (moved(dy, at), moved(y, at), total))
        for at in range(start, start + length * inner, inner):
            if log:
                _log_gradient(width, (moved(dx, at),), (moved(dy, at), moved(y, at), total))
            else:
                _gradient(width, (moved(dx, at),), (moved(dy, at), moved(y, at), total))
        item, end = (item + 1, end) if item + 1 < end else claim(work)


def _run(x: np.ndarray, arrays: tuple[Any, ...], writes: int, is_for_loss: bool) -> None:
    (outer, length, inner), cost = x.shape, COST * x.nbytes
    if inner == 1:
        _rows[x.dtype].run(outer, cost, x, *arrays, length, writes, is_for_loss)
    else:
        items = outer * -(-inner // BAND)
        _columns[x.dtype].run(items, cost, x, *arrays, length, inner, writes, is_for_loss)


def for_loss(
    x: np.ndarray, factors: np.ndarray | None = None
) -> tuple[Any, np.ndarray, np.ndarray]:
    """The softmax times a factor for each line, if those are given; and two numbers for each line.

    The logarithm of the softmax is `x` less the first, less the second.
    """
    y = None if factors is None else buffers.empty(x.shape, x.dtype)
    tops, logarithms = buffers.empty((2, x.shape[0], 1, x.shape[2]), working(x.dtype))
    _run(x, (y, factors, tops, logarithms), NOTHING if y is None else PROBABILITIES, True)
    return y, tops, logarithms


def forward(x: np.ndarray, log: bool) -> np.ndarray:
    y = buffers.empty(x.shape, x.dtype)
    _run(x, (y, None, None, None), LOGARITHMS if log else PROBABILITIES, False)
    return y


def backward(dy: np.ndarray, y: np.ndarray, log: bool) -> np.ndarray:
    (outer, length, inner), dx = y.shape, buffers.empty(y.shape, y.dtype)
    if inner == 1:
        _rows_backward[y.dtype].stream(outer, COST * y.nbytes, dx, length, dy, y, dx, length, log)
    else:
        items, arguments = outer * -(-inner // BAND), (dy, y, dx, None, length, inner, log)
        _columns_backward[y.dtype].run(items, COST * y.nbytes, *arguments)
    return dx
