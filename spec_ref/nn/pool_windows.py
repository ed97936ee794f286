"""From the arguments of a pooling to the windows that its kernel takes."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.core.apply import remembered
from spec_ref.kernels.pooling import PoolWindow
from spec_ref.nn import arguments

Lengths = int | tuple[int, ...] | list[int]
OutputSize = int | tuple[int | None, ...] | list[int | None]


def _one_for_each(name: str, value: Any, rank: int) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, (tuple, list)) else (value,) * rank
    if len(values) != rank:
        raise ValueError(f"{name} must be an int or {rank} of them, got {value!r}")
    return values


def for_each_axis(name: str, value: Any, rank: int, low: int) -> tuple[int, ...]:
    return tuple(arguments.integer(name, item, low) for item in _one_for_each(name, value, rank))


def settings(
    rank: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any = 1
) -> tuple[tuple[int, ...], ...]:
    """Each of them, with an entry for each axis. The stride is by default the kernel's size."""
    taps = for_each_axis("kernel_size", kernel_size, rank, low=1)
    strides = taps if stride is None else for_each_axis("stride", stride, rank, low=1)
    margins = for_each_axis("padding", padding, rank, low=0)
    return taps, strides, margins, for_each_axis("dilation", dilation, rank, low=1)


def require_small_padding(kernel_size: tuple[int, ...], padding: tuple[int, ...]) -> None:
    if any(2 * margin > taps for taps, margin in zip(kernel_size, padding, strict=True)):
        raise RuntimeError(
            f"padding must be at most half of kernel_size, got {padding} and {kernel_size}"
        )


@remembered
def fixed(
    lengths: tuple[int, ...],
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
) -> tuple[PoolWindow, ...]:
    checked = settings(len(lengths), kernel_size, stride, padding, dilation)
    require_small_padding(checked[0], checked[2])
    windows = []
    for length, taps, step, margin, gap in zip(lengths, *checked, strict=True):
        room = length + 2 * margin - gap * (taps - 1) - 1
        outputs = (room + (step - 1 if ceil_mode else 0)) // step + 1
        if (outputs - 1) * step >= length + margin:  # The last would start behind the input.
            outputs -= 1
        window = PoolWindow(outputs, False, taps, step, margin, gap)
        # Only dilated taps can step over a whole axis.
        if outputs < 1 or (gap > length and np.greater(*window.ends(length)).any()):
            raise RuntimeError(
                f"an input with lengths {lengths} and padding {padding} is too small for a "
                f"kernel_size of {kernel_size} with dilation {dilation}"
            )
        windows.append(window)
    return tuple(windows)


def output_lengths(output_size: Any, rank: int) -> tuple[int | None, ...]:
    """None stands for the input's length."""
    if output_size is None:
        raise TypeError("output_size must be an int, or an int or None for each axis; got None")
    return tuple(
        None if item is None else arguments.integer("output_size", item, low=0)
        for item in _one_for_each("output_size", output_size, rank)
    )


@remembered
def adaptive(lengths: tuple[int, ...], output_size: Any) -> tuple[PoolWindow, ...]:
    wanted = zip(lengths, output_lengths(output_size, len(lengths)), strict=True)
    return tuple(PoolWindow(length if outputs is None else outputs) for length, outputs in wanted)


def unpooled(
    leading: tuple[int, ...],
    lengths: tuple[int, ...],
    kernel_size: Any,
    stride: Any,
    padding: Any,
    output_size: Any,
) -> tuple[int, ...]:
    """The lengths of an unpooled plane, for an input of ``(*leading, *lengths)``."""
    taps, strides, margins, _ = settings(len(lengths), kernel_size, stride, padding)
    require_small_padding(taps, margins)
    if output_size is None:
        axes = zip(lengths, taps, strides, margins, strict=True)
        return tuple((length - 1) * step + size - 2 * margin for length, size, step, margin in axes)
    if isinstance(output_size, (tuple, list)) and tuple(output_size[: -len(lengths)]) == leading:
        output_size = output_size[-len(lengths) :]
    return for_each_axis("output_size", output_size, len(lengths), low=1)
