"""Launches for padding.cu."""

from __future__ import annotations

import math
from typing import Any

import cupy
import numpy as np

from spec_ref.kernels.padding import Margin, padded_shape
from spec_ref_cupy import memory, strided
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import (
    EACH_FLOAT,
    GATHERING,
    Access,
    Launch,
    ceil_div,
    declare,
    thread_each,
)
from spec_ref_cupy.tuning import planner
from spec_ref_cupy.windows.volumes import AXES, Shape, in_3d, slab_planes

FILE = "padding.cu"
# A sum of two places must fit an int.
MAX_AXIS_LENGTH = 2**30 - 1

Margins = tuple[Margin, ...]

pads = declare(FILE, "pad", [(w, memory.full_pack(w)) for w in memory.WORDS.values()], GATHERING)
borders = declare(FILE, "pad_borders_backward", EACH_FLOAT, Access(gathers=("dy", "dx")))


def _needed(margins: Margins) -> Margins:
    """Leading axes that gain nothing are planes."""
    while len(margins) > 1 and margins[0] == (0, 0):
        margins = margins[1:]
    return margins


@planner
def _plan(
    shape: Shape, margins: Margins, mode: str, word: np.dtype, bits: int
) -> tuple[Shape, Launch | None]:
    """The result's shape. A constant padding has no launch if its axes are too many or too long."""
    padded, margins = padded_shape(shape, margins), _needed(margins)
    inputs, outputs = shape[-len(margins) :], padded[-len(margins) :]
    longest = max(*inputs, *outputs, *(abs(margin.before) for margin in margins))
    if len(margins) > len(AXES) or longest > MAX_AXIS_LENGTH:
        if mode == "constant":
            return padded, None
        raise RuntimeError(
            f"on CUDA an axis is at most {MAX_AXIS_LENGTH} long in mode {mode!r}, got {longest}"
        )
    axes = [(m, n, margin.before) for m, n, margin in zip(outputs, inputs, margins, strict=True)]
    count, width = math.prod(padded), memory.full_pack(word)
    planes = slab_planes(count // math.prod(outputs), math.prod(outputs), width)
    slab = planes * math.prod(outputs)
    return padded, pads[word, width].on(
        thread_each(ceil_div(slab, width if padded[-1] >= width else 1)),
        count=count,
        slabs=(planes * math.prod(inputs), slab),
        outside=(mode == "constant", mode == "reflect"),
        value=bits,
        **dict(zip(AXES, in_3d(axes, (1, 1, 0)), strict=True)),
    )


def _copy_overlap(y: Array, x: Array, margins: Margins) -> None:
    sources: list[Any] = [...]
    targets: list[Any] = [...]
    for length, (before, after) in zip(x.shape[-len(margins) :], margins, strict=True):
        skipped, kept = max(-before, 0), max(length + min(before, 0) + min(after, 0), 0)
        sources.append(slice(skipped, skipped + kept))
        targets.append(slice(skipped + before, skipped + before + kept))
    strided.copy_into(y[tuple(targets)], x[tuple(sources)])


def forward(x: Array, margins: Margins, mode: str, value: float) -> Array:
    word = memory.WORDS[x.itemsize]
    bits = np.array(value, x.dtype).view(word).item()
    shape, launch = _plan(x.shape, margins, mode, word, bits)
    y = cupy.ndarray(shape, x.dtype)
    if launch:
        launch(x=x.view(word), y=y.view(word))
    else:
        strided.fill(y, value)
        _copy_overlap(y, x, margins)
    return y


@planner
def _plan_borders(shape: Shape, margins: Margins, reflects: bool, dtype: np.dtype) -> list[Launch]:
    """A launch for each axis takes the inputs that its margins copy, and no earlier one's do."""
    lengths, launches = in_3d(shape[-len(margins) :], 1), []
    margins, planes = in_3d(margins, Margin(0, 0)), math.prod(shape) // math.prod(lengths)
    rests = [(n, n + sum(m), m.before) for n, m in zip(lengths, margins, strict=True)]
    taken = [(n, 0, n, 0) for n in lengths]
    for axis, (length, margin) in enumerate(zip(lengths, margins, strict=True)):
        front, back = (0 if n <= 0 else n + 1 if reflects else 1 for n in margin)
        inner = max(length - front - back, 0)
        taken[axis] = (length - inner, 0, front, inner)
        if count := planes * math.prod(own[0] for own in taken):
            axes = {name: own + rest for name, own, rest in zip(AXES, taken, rests, strict=True)}
            grid = thread_each(count)
            launches.append(borders[dtype,].on(grid, count=count, reflects=reflects, **axes))
        taken[axis] = (inner, front, inner, 0)
    return launches


def backward(dy: Array, x_shape: Shape, margins: Margins, mode: str) -> Array:
    dx = forward(dy, tuple(Margin(-before, -after) for before, after in margins), "constant", 0)
    if mode != "constant":
        for launch in _plan_borders(tuple(x_shape), margins, mode == "reflect", dy.dtype):
            launch(dy=dy, dx=dx)
    return dx
