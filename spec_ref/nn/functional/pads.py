"""Padding, as a function."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from spec_ref.core.apply import apply
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions.declaring import on_whole_tensors
from spec_ref.kernels import padding
from spec_ref.kernels.padding import Margin
from spec_ref.kernels.rounding import ieee
from spec_ref.nn import arguments

__all__ = ["pad"]

MODES = ("constant", "reflect", "replicate")


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: float = 0.0) -> Tensor:
    """A copy of `input` whose last axes are padded, or cropped by a negative amount.

    Args:
        pad: the amounts before and after the last axis, then those of the one before, and so on.
        mode: ``"constant"`` fills in `value`, on any number of axes. ``"reflect"`` mirrors an axis
            about its end, and ``"replicate"`` repeats the end. Those two pad 1 to 3 axes, which
            follow a channel axis and perhaps a batch axis.
        value: for an integer input it is rounded toward 0.

    >>> import spec_ref as flow
    >>> flow.nn.functional.pad(flow.tensor([[1, 2, 3]]), (2, -1), "reflect").tolist()
    [[3, 2, 1, 2]]
    """
    if not require_tensor(input, "input").dtype.is_numeric:
        raise RuntimeError(f"input must hold numbers, got {input.dtype}")
    if mode == "circular":
        raise NotImplementedError("OneFlow has no circular padding")
    margins, value = _margins(pad, input.ndim), arguments.unwrapped(value)
    if arguments.choice("mode", mode, MODES) != "constant" and value:
        raise ValueError(f"mode {mode!r} takes no value, got {value!r}")
    _require_fit(tuple(input.shape), margins, mode)
    value = _in_dtype(value, input)
    if not margins:
        return input.clone()
    missing = len(margins) + (1 if mode == "constant" else 2) > input.ndim
    return (_with_batch_axis if missing else _padded)(input, margins, mode, value)


def _padded(x: Tensor, margins: tuple[Margin, ...], mode: str, value: float) -> Tensor:
    shape = padding.padded_shape(x.shape, margins)
    if 0 in shape and x.numel():  # An empty operand needs no kernel.
        x = x[(..., *(slice(0) for _ in margins))]
        margins = tuple(Margin(length, 0) for length in shape[-len(margins) :])
    y: Tensor = apply(padding.pad, x, margins, mode, value)
    return y


@on_whole_tensors
def _with_batch_axis(x: Tensor, margins: tuple[Margin, ...], mode: str, value: float) -> Tensor:
    return _padded(x[None], margins, mode, value)[0]


def _margins(pad: Any, ndim: int) -> tuple[Margin, ...]:
    if not isinstance(pad, (tuple, list)):
        raise TypeError(f"pad must be a tuple or a list of ints, got {pad!r}")
    if len(pad) % 2 or len(pad) > 2 * ndim:
        raise ValueError(f"pad must have 2 amounts for each of at most {ndim} axes, got {pad!r}")
    amounts = [arguments.integer("pad", arguments.unwrapped(amount)) for amount in pad]
    return tuple(map(Margin, amounts[::2], amounts[1::2]))[::-1]


def _require_fit(shape: tuple[int, ...], margins: tuple[Margin, ...], mode: str) -> None:
    leading = len(shape) - len(margins)
    if mode != "constant" and (len(margins) not in (1, 2, 3) or leading not in (1, 2)):
        raise NotImplementedError(
            f"mode {mode!r} pads the 1 to 3 spatial axes of (N, C, ...) or (C, ...), "
            f"not the last {len(margins)} of {shape}"
        )
    for length, margin in zip(shape[leading:], margins, strict=True):
        problem = ""
        if mode == "constant":
            if length + min(margin.before, 0) + min(margin.after, 0) < 0:
                problem = "crops more than there is of"
        elif min(length, length + sum(margin)) < 1:
            problem = "has nothing to copy from or to on"
        elif mode == "reflect" and max(margin) >= length:
            problem = "must be less than the length of"
        if problem:
            raise RuntimeError(
                f"{mode} padding of {tuple(margin)} {problem} an axis of {length}, in {shape}"
            )


@ieee
def _in_dtype(value: Any, x: Tensor) -> float:
    """Rounded here, so that every kernel fills in the same."""
    number, dtype = arguments.real("value", value), x.dtype.numpy
    if x.is_floating_point():
        return float(np.array(number).astype(dtype))
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not (math.isfinite(number) and low <= int(value) <= high and int(value) == int(number)):
        raise ValueError(f"value must fit both {x.dtype} and a float64, got {value!r}")
    return float(int(value))
