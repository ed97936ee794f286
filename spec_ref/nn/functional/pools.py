"""Pooling, as functions. The classes of the same names describe the arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from spec_ref.core import dtypes
from spec_ref.core.apply import apply
from spec_ref.core.creation import zeros
from spec_ref.core.global_tensors import batchwise
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.functions.declaring import with_gradient
from spec_ref.functions.indexing import gather, scatter
from spec_ref.kernels.operators import Operator
from spec_ref.kernels.pooling import PoolWindow, average_pool, max_pool
from spec_ref.nn import arguments, pool_windows
from spec_ref.nn.pool_windows import Lengths, OutputSize

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
    "max_unpool1d",
    "max_unpool2d",
    "max_unpool3d",
]

FIRST, LAST = DATA_FORMATS = ("channels_first", "channels_last")

T = TypeVar("T")
Windows = Callable[[tuple[int, ...]], tuple[PoolWindow, ...]]
"""Gives the windows for a plane of these lengths."""


def _plane(x: Tensor, rank: int) -> tuple[int, ...]:
    shape = tuple(arguments.floating_shape("input", require_tensor(x, "input")))
    if len(shape) - rank not in (1, 2) or 0 in shape[-rank:]:
        axes = "L" if rank == 1 else ", ".join("DHW"[-rank:])
        raise RuntimeError(
            f"input must be (N, C, {axes}) or (C, {axes}), with no empty spatial axis; got {shape}"
        )
    return shape[-rank:]


def _pool(
    operator: Operator, rank: int, x: Tensor, windows: Windows, data_format: str, *rest: Any
) -> list[Tensor]:
    """The operator's outputs. Its kernel takes only a batch, with the channels first."""
    if arguments.choice("data_format", data_format, DATA_FORMATS) == LAST:
        _plane(x, rank)
        *batch, first = range(x.ndim - rank)
        x = x.permute(*batch, x.ndim - 1, *range(first, x.ndim - 1))
        outputs = _pool(operator, rank, x, windows, FIRST, *rest)
        return [y.permute(*batch, *range(first + 1, x.ndim), first) for y in outputs]
    found, is_batch = windows(_plane(x, rank)), x.ndim == rank + 2
    batched = x if is_batch else x[None]
    if not all(window.outputs for window in found):  # An empty operand needs no kernel.
        batched = batched[..., :0]
    results = apply(operator, batched, found, *rest)
    return [y if is_batch else y[0] for y in (results if operator is max_pool else [results])]


def _maxima(rank: int, x: Tensor, windows: Windows, return_indices: bool, data_format: str) -> Any:
    if return_indices and data_format == LAST:
        raise NotImplementedError("return_indices needs data_format='channels_first'")
    y, indices = _pool(max_pool, rank, x, windows, data_format)
    return (y, indices) if return_indices else y


def _fixed(*settings: Any) -> Windows:
    return lambda lengths: pool_windows.fixed(lengths, *settings)


def _adaptive(output_size: OutputSize) -> Windows:
    return lambda lengths: pool_windows.adaptive(lengths, output_size)


def _max_pool(rank: int) -> Callable[..., Any]:
    def function(
        x: Tensor,
        kernel_size: Lengths,
        stride: Lengths | None = None,
        padding: Lengths = 0,
        dilation: Lengths = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
        data_format: str = FIRST,
    ) -> Any:
        """The maximum of each window, and with `return_indices` its index too."""
        windows = _fixed(kernel_size, stride, padding, dilation, ceil_mode)
        return _maxima(rank, x, windows, return_indices, data_format)

    return function


def _avg_pool(rank: int) -> Callable[..., Tensor]:
    def function(
        input: Tensor,
        kernel_size: Lengths,
        stride: Lengths | None = None,
        padding: Lengths = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int = 0,
        data_format: str = FIRST,
    ) -> Tensor:
        """The average of each window."""
        windows = _fixed(kernel_size, stride, padding, 1, ceil_mode)
        divisor = arguments.integer("divisor_override", divisor_override)
        counts_padding = bool(count_include_pad)
        return _pool(average_pool, rank, input, windows, data_format, counts_padding, divisor)[0]

    return function


def _adaptive_max_pool(rank: int) -> Callable[..., Any]:
    def function(
        input: Tensor,
        output_size: OutputSize,
        return_indices: bool = False,
        data_format: str = FIRST,
    ) -> Any:
        """The maxima of `output_size` windows, and with `return_indices` their indices too."""
        return _maxima(rank, input, _adaptive(output_size), return_indices, data_format)

    return function


def _adaptive_avg_pool(rank: int) -> Callable[..., Tensor]:
    def function(input: Tensor, output_size: OutputSize, data_format: str | None = None) -> Tensor:
        """The averages of `output_size` windows."""
        windows = _adaptive(output_size)
        return _pool(average_pool, rank, input, windows, data_format or FIRST, False, 0)[0]

    return function


def _max_unpool(rank: int) -> Callable[..., Tensor]:
    def function(
        input: Tensor,
        indices: Tensor,
        kernel_size: Lengths,
        stride: Lengths | None = None,
        padding: Lengths = 0,
        output_size: Sequence[int] | None = None,
    ) -> Tensor:
        """Planes of zeros, with each input at the place that its index names."""
        lengths, leading = _plane(input, rank), tuple(input.shape)[:-rank]
        if require_tensor(indices, "indices").dtype is not dtypes.int64:
            raise RuntimeError(f"indices must be int64, got {indices.dtype}")
        if indices.shape != input.shape:
            raise RuntimeError(
                f"indices must have the input's shape {tuple(input.shape)}, "
                f"got {tuple(indices.shape)}"
            )
        plane = pool_windows.unpooled(leading, lengths, kernel_size, stride, padding, output_size)
        require_together(input=input, indices=indices)
        return batchwise(partial(_unpooled, plane=plane), input, indices)

    return function


def _unpooled(input: Tensor, indices: Tensor, plane: Sequence[int]) -> Tensor:
    leading, lengths = input.shape[: -len(plane)], input.shape[-len(plane) :]
    rows = (math.prod(leading), math.prod(lengths))
    planes = zeros(rows[0], math.prod(plane), dtype=input.dtype, device=input.device)
    x, places = input.reshape(rows), indices.reshape(rows)
    y = scatter(planes, 1, places, x.detach())
    # Overlapping windows may share a maximum. Unlike in a scatter, each copy has its gradient.
    y = with_gradient("max_unpool", y, [x], lambda dy, at: [gather(dy, 1, at)], [places])
    return y.reshape(*leading, *plane)


def _in_each_rank(make: Callable[[int], Callable[..., T]]) -> list[Callable[..., T]]:
    functions = [make(rank) for rank in (1, 2, 3)]
    for rank, function in enumerate(functions, 1):
        function.__name__ = function.__qualname__ = f"{make.__name__[1:]}{rank}d"
    return functions


max_pool1d, max_pool2d, max_pool3d = _in_each_rank(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = _in_each_rank(_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _in_each_rank(_adaptive_max_pool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _in_each_rank(_adaptive_avg_pool)
max_unpool1d, max_unpool2d, max_unpool3d = _in_each_rank(_max_unpool)
