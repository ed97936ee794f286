"""Convolutions, their transposes, unfold and fold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from spec_ref.core import global_tensors
from spec_ref.core.apply import apply, remembered
from spec_ref.core.creation import zeros
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.functions.declaring import with_gradient
from spec_ref.kernels import convolution as kernels
from spec_ref.kernels.convolution import Window
from spec_ref.kernels.protocol import if_accepted
from spec_ref.nn import arguments

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "fold",
    "unfold",
]

Lengths = int | Sequence[int]
Windows = tuple[Window, ...]

_AXES = {1: "L", 2: "H, W", 3: "D, H, W"}
_FIRST = "channels_first"


def per_axis(name: str, value: Any, rank: int, low: int) -> tuple[int, ...]:
    """From one int for all the spatial axes, or one for each."""
    values = value if isinstance(value, (tuple, list)) else [value] * rank
    if len(values) != rank:
        raise ValueError(f"{name} must be an int or a sequence of {rank}, got {value!r}")
    return tuple(arguments.integer(name, item, low) for item in values)


@remembered
def windows_of(taps: tuple[int, ...], stride: Any, padding: Any, dilation: Any) -> Windows:
    rank = len(taps)
    strides, gaps = per_axis("stride", stride, rank, 1), per_axis("dilation", dilation, rank, 1)
    if not isinstance(padding, str):
        totals = [2 * count for count in per_axis("padding", padding, rank, 0)]
    elif arguments.choice("padding", padding, ("valid", "same")) == "valid":
        totals = [0] * rank
    elif max(strides) == 1:
        totals = [gap * (count - 1) for gap, count in zip(gaps, taps, strict=True)]
    else:
        raise ValueError(f"padding='same' needs a stride of 1, got {stride}")
    return tuple(
        Window(step, gap, before=total // 2, after=total - total // 2)
        for step, gap, total in zip(strides, gaps, totals, strict=True)
    )


def _taps(rank: int, weight: Tensor, groups: int, layout: str) -> tuple[int, ...]:
    """The kernel's lengths, once the weight is found fit."""
    arguments.choice("the layout", layout, [_FIRST])
    shape = tuple(arguments.floating_shape("weight", require_tensor(weight, "weight")))
    if len(shape) != rank + 2 or 0 in shape:
        raise RuntimeError(f"weight must have {rank + 2} axes, none of them empty, got {shape}")
    if shape[0] % arguments.integer("groups", groups, low=1):
        raise RuntimeError(f"groups must divide the weight's first axis, got {groups} and {shape}")
    return shape[2:]


def _batched(x: Tensor, rank: int, channels: int | None = None) -> Tensor:
    shape = tuple(arguments.floating_shape("input", require_tensor(x, "input")))
    if len(shape) - rank not in (1, 2) or channels not in (None, shape[-rank - 1]):
        count = "" if channels is None else f" with C = {channels}"
        raise RuntimeError(
            f"input must be (N, C, {_AXES[rank]}) or (C, {_AXES[rank]}){count}, got {shape}"
        )
    return x if len(shape) == rank + 2 else x[None]


def _require_bias(bias: Tensor | None, channels: int) -> None:
    if bias is None:
        return
    if (shape := arguments.floating_shape("bias", require_tensor(bias, "bias"))) != (channels,):
        raise RuntimeError(f"bias must have shape ({channels},), got {tuple(shape)}")


def _outputs(lengths: Sequence[int], taps: Sequence[int], windows: Windows) -> tuple[int, ...]:
    outputs = tuple(map(Window.outputs, windows, lengths, taps))
    if min(*lengths, *outputs) < 1:
        raise RuntimeError(
            f"the lengths {tuple(lengths)} with padding {tuple(w.before for w in windows)} are too "
            f"small for the kernel {tuple(taps)} at dilation {tuple(w.dilation for w in windows)}"
        )
    return outputs


def checked_call(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Lengths,
    padding: Lengths | str,
    dilation: Lengths,
    groups: int,
    channel_pos: str = _FIRST,
) -> tuple[Tensor, Windows]:
    """The input as a batch, and the windows, once all the shapes are found to fit."""
    taps = _taps(rank, weight, groups, channel_pos)
    windows = windows_of(taps, stride, padding, dilation)
    x = _batched(input, rank, weight.shape[1] * groups)
    _outputs(x.shape[2:], taps, windows)
    _require_bias(bias, weight.shape[0])
    return x, windows


def convolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Lengths | str = 0,
    dilation: Lengths = 1,
    groups: int = 1,
    channel_pos: str = _FIRST,
) -> Tensor:
    x, windows = checked_call(
        rank, input, weight, bias, stride, padding, dilation, groups, channel_pos
    )
    y = apply(kernels.convolution, x, weight, bias, windows, int(groups))
    return y if x is input else y[0]


def convolve_transposed(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Lengths = 1,
    padding: Lengths = 0,
    output_padding: Lengths = 0,
    groups: int = 1,
    dilation: Lengths = 1,
    data_format: str = _FIRST,
) -> Tensor:
    taps = _taps(rank, weight, groups, data_format)
    windows = windows_of(taps, stride, per_axis("padding", padding, rank, 0), dilation)
    extras = per_axis("output_padding", output_padding, rank, 0)
    if any(n >= max(w.stride, w.dilation) for n, w in zip(extras, windows, strict=True)):
        raise RuntimeError(
            f"output_padding must be less than the stride or the dilation, got {output_padding} "
            f"with stride {stride} and dilation {dilation}"
        )
    x = _batched(input, rank, weight.shape[0])
    shape = kernels.transposed_shape(x.shape, weight.shape, windows, groups, extras)
    if min(*x.shape[2:], *shape[2:]) < 1:
        raise RuntimeError(
            f"an input of {tuple(input.shape)} is too small for a kernel of {taps} with padding "
            f"{padding}: the output's lengths would be {shape[2:]}"
        )
    _require_bias(bias, shape[1])
    if x.is_global:
        require_together(input=x, weight=weight, **({} if bias is None else {"bias": bias}))
    local = partial(_transposed, windows=windows, groups=int(groups), extras=extras)
    y = global_tensors.batchwise(local, x, shared=[weight, bias])
    return y if x is input else y[0]


def _transposed(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    windows: Windows,
    groups: int,
    extras: tuple[int, ...],
) -> Tensor:
    """It is the input gradient of a convolution from `y` to `x`, which so gives its gradients."""
    y = apply(kernels.transposed_convolution, x, weight, bias, windows, groups, extras)

    def backward(dy: Tensor, source: Tensor, filters: Tensor) -> list[Tensor | None]:
        reached, trimmed = _without_spare_windows(dy, windows, extras)
        dx = dweight = dbias = None
        if needs_dx:
            dx = apply(kernels.convolution, reached, filters, None, trimmed, groups)
        if weight.requires_grad:
            dweight = _weight_gradient(source, reached, filters, trimmed, groups)
        if bias is not None and bias.requires_grad:
            dbias = _bias_gradient(dy)
        return [dx, dweight, dbias]

    needs_dx = x.requires_grad
    return with_gradient("transposed_convolution", y, [x, weight, bias], backward, [x, weight])


def _without_spare_windows(
    dy: Tensor, windows: Windows, extras: tuple[int, ...]
) -> tuple[Tensor, Windows]:
    """An output padding of a stride or more makes room for windows that no input had."""
    kept, trimmed = [], []
    for window, extra, length in zip(windows, extras, dy.shape[2:], strict=True):
        after = window.after - extra // window.stride * window.stride
        kept.append(slice(length + min(after, 0)))
        trimmed.append(window._replace(after=max(after, 0)))
    return dy[(..., *kept)], tuple(trimmed)


def _weight_gradient(
    dy: Tensor, x: Tensor, weight: Tensor, windows: Windows, groups: int
) -> Tensor:
    """Of a convolution from `x`."""
    if 0 in x.shape:
        return zeros(weight.shape, dtype=weight.dtype, device=weight.device)
    arrays = [tensor._values.staged().array for tensor in (dy, x, weight)]
    device, name = x._values.kernels, kernels.convolution_backward.__name__
    named = if_accepted(device, name, input_gradient=False)
    _, dweight, _ = getattr(device, name)(*arrays, windows, groups, True, **named)
    return Tensor._of(x._values.on_same_device(dweight))


def _bias_gradient(dy: Tensor) -> Tensor:
    values = dy._values
    sums = values.kernels._sum_in_any_order(values.array, (0, *range(2, dy.ndim)))
    return Tensor._of(values.on_same_device(sums)).reshape(-1)


def _of_rank(function: Any, name: str, layer: str, rank: int) -> Any:
    bound = partial(function, rank)
    vars(bound).update(__name__=name, __doc__=f"`nn.{layer}`, with the given weight and bias.")
    return bound


conv1d, conv2d, conv3d = (_of_rank(convolve, f"conv{n}d", f"Conv{n}d", n) for n in _AXES)
conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    _of_rank(convolve_transposed, f"conv_transpose{n}d", f"ConvTranspose{n}d", n) for n in _AXES
)


def _blocks(
    kernel_size: Any, dilation: Any, padding: Any, stride: Any, layout: str
) -> tuple[tuple[int, ...], Windows]:
    arguments.choice("data_format", layout, [_FIRST])
    taps = per_axis("kernel_size", kernel_size, 2, 1)
    return taps, windows_of(taps, stride, per_axis("padding", padding, 2, 0), dilation)


def unfold(
    x: Tensor,
    kernel_size: Lengths,
    dilation: Lengths = 1,
    padding: Lengths = 0,
    stride: Lengths = 1,
    data_format: str = _FIRST,
) -> Tensor:
    """`nn.Unfold` as a function."""
    taps, windows = _blocks(kernel_size, dilation, padding, stride, data_format)
    planes = _batched(x, 2)
    lengths = tuple(planes.shape[2:])
    _outputs(lengths, taps, windows)

    def backward(dy: Tensor) -> list[Tensor]:
        return [apply(kernels.fold, dy, lengths, taps, windows)]

    def local(piece: Tensor) -> Tensor:
        y = apply(kernels.unfold, piece, taps, windows)
        return with_gradient("unfold", y, [piece], backward)

    columns = global_tensors.batchwise(local, planes)
    return columns if planes is x else columns[0]


def fold(
    x: Tensor,
    output_size: Lengths,
    kernel_size: Lengths,
    dilation: Lengths = 1,
    padding: Lengths = 0,
    stride: Lengths = 1,
    data_format: str = _FIRST,
) -> Tensor:
    """`nn.Fold` as a function."""
    taps, windows = _blocks(kernel_size, dilation, padding, stride, data_format)
    lengths = per_axis("output_size", output_size, 2, 1)
    columns, count = _batched(x, 1), math.prod(_outputs(lengths, taps, windows))
    if columns.shape[1] % math.prod(taps) or columns.shape[2] != count:
        raise RuntimeError(
            f"input must be (N, C * {math.prod(taps)}, {count}), since a kernel of {taps} has "
            f"{count} places in an output of {lengths}; got {tuple(x.shape)}"
        )

    def backward(dy: Tensor) -> list[Tensor]:
        return [apply(kernels.unfold, dy, taps, windows)]

    def local(piece: Tensor) -> Tensor:
        y = apply(kernels.fold, piece, lengths, taps, windows)
        return with_gradient("fold", y, [piece], backward)

    planes = global_tensors.batchwise(local, columns)
    return planes if columns is x else planes[0]
