"""Padding, row by row. Values are only moved, so the forward kernel takes them as plain words."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from spec_ref.kernels.padding import Margin, padded_shape
from spec_ref_numba import buffers, launch
from spec_ref_numba.compensation import added, settled
from spec_ref_numba.compiling import kernel, part
from spec_ref_numba.launch import claim
from spec_ref_numba.simd import moved, number_at, pointer, store_number
from spec_ref_numba.windows.staging import copy_rows

CONSTANT, REFLECT, REPLICATE = range(3)
MODES = {"constant": CONSTANT, "reflect": REFLECT, "replicate": REPLICATE}
Margins = tuple[Margin, ...]


@part
def _source(place: int, length: int, mode: int) -> int:
    """The input that is copied to this place from the axis's start, or -1 for the constant."""
    if mode == REFLECT:
        return length - 1 - abs(length - 1 - abs(place))
    if mode == REPLICATE:
        return min(max(place, 0), length - 1)
    return place if 0 <= place < length else -1


@kernel
def _pad(work: Any, y: Any, x: Any, value: Any, form: Any) -> None:
    (_, slices, rows, columns), (_, depth, height, width) = y.shape, x.shape
    (front, top, left, mode), constant = form, value[0]
    low, high = min(max(left, 0), columns), min(max(left + width, 0), columns)
    begin, end = claim(work)
    while begin < end:
        rest, row = divmod(begin, rows)
        plane, layer = divmod(rest, slices)
        for item in range(begin, end):
            target = moved(pointer(y), item * columns)
            d, h = _source(layer - front, depth, mode), _source(row - top, height, mode)
            if d < 0 or h < 0:
                for j in range(columns):
                    target[j] = constant
            else:
                source = moved(pointer(x), ((plane * depth + d) * height + h) * width)
                for j in range(low):
                    target[j] = source[_source(j - left, width, mode)] if mode else constant
                for j in range(low, high):
                    target[j] = source[j - left]
                for j in range(high, columns):
                    target[j] = source[_source(j - left, width, mode)] if mode else constant
            row += 1
            if row == rows:
                row, (plane, layer) = 0, divmod(plane * slices + layer + 1, slices)
        begin, end = claim(work)


def _volumes(array: np.ndarray, axes: int) -> np.ndarray:
    return array.reshape(-1, *[1] * (3 - axes), *array.shape[array.ndim - axes :])


def _form(margins: Margins, mode: str) -> tuple[int, ...]:
    return *[0] * (3 - len(margins)), *(margin.before for margin in margins), MODES[mode]


def pad(x: np.ndarray, margins: Margins, mode: str, value: float) -> np.ndarray:
    shape = padded_shape(x.shape, margins)
    if len(margins) > 3:
        # The last three axes are padded first, and then count as one.
        inner = pad(x, margins[-3:], mode, value)
        joined = inner.reshape(*x.shape[:-3], -1)
        return pad(joined, (*margins[:-3], Margin(0, 0)), mode, value).reshape(shape)
    y = buffers.empty(shape, x.dtype)
    arrays = _volumes(y, len(margins)), _volumes(x, len(margins)), np.full(1, value, x.dtype)
    words = tuple(array.view(f"u{x.itemsize}") for array in arrays)
    rows = math.prod(words[0].shape[:3])
    launch.run(_pad, rows, x.nbytes + y.nbytes, (), (*words, _form(margins, mode)))
    return y


@part
def _copies(i: int, side: int, length: int, before: int, outputs: int, mode: int) -> Any:
    """The outputs that copy input `i`: in front of the axis, within it, or behind it."""
    last = length - 1
    if side == 1:
        low, high = i, i + 1
    elif mode == REFLECT:
        low = -i if side == 0 else 2 * last - i
        high = low + (i != (0 if side == 0 else last))
    elif side == 0:
        low, high = (-before if i == 0 else 0), 0
    else:
        low, high = length, (outputs - before if i == last else length)
    return range(max(low + before, 0), min(high + before, outputs))


@kernel
def _gather_copies(work: Any, dx: Any, dy: Any, form: Any, most_rows: int) -> None:
    (_, slices, rows, columns), (_, depth, height, width) = dy.shape, dx.shape
    front, top, left, mode = form
    # The inputs from `low` to `high` are copied once along the row.
    low, high = max(-left, 0), min(columns - left, width)
    ahead, behind = max(left, 0), max(columns - left - width, 0)
    if mode == REFLECT:
        low, high = max(low, ahead + 1), min(high, width - 1 - behind)
    else:
        low, high = max(low, 1), min(high, width - 1)
    starts = np.empty(most_rows, np.int64)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            rest, h = divmod(item, height)
            (plane, d), count = divmod(rest, depth), 0
            for deep in range(3):
                for layer in _copies(d, deep, depth, front, slices, mode):
                    for down in range(3):
                        for row in _copies(h, down, height, top, rows, mode):
                            starts[count] = ((plane * slices + layer) * rows + row) * columns
                            count += 1
            target, i = moved(pointer(dx), item * width), 0
            while i < width:
                if i == low and count == 1 and low < high:
                    source = moved(pointer(dy), starts[0] + low + left)
                    copy_rows(moved(target, low), 0, source, 0, 1, high - low)
                    i = high
                    continue
                total = lost = 0.0
                for along in range(3):
                    for j in _copies(i, along, width, left, columns, mode):
                        for k in range(count):
                            total, lost = added(total, lost, number_at(pointer(dy), starts[k] + j))
                store_number(target, i, settled(total, lost))
                i += 1
        begin, end = claim(work)


def pad_backward(
    dy: np.ndarray, x_shape: tuple[int, ...], margins: Margins, mode: str
) -> np.ndarray:
    if mode == "constant":
        return pad(dy, tuple(Margin(-before, -after) for before, after in margins), mode, 0)
    dx = buffers.empty(x_shape, dy.dtype)
    arrays = _volumes(dx, len(margins)), _volumes(dy, len(margins))
    most_rows = math.prod(1 + max(before, 0) + max(after, 0) for before, after in margins[:-1])
    rows, settings = dx.size // x_shape[-1], (_form(margins, mode), most_rows)
    launch.run(_gather_copies, rows, dx.nbytes + dy.nbytes, arrays, settings)
    return dx
