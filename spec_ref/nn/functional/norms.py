"""Normalisation."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from spec_ref.core import dtypes, global_tensors, ranks
from spec_ref.core.apply import apply
from spec_ref.core.autograd import no_grad
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.functions.operands import widened
from spec_ref.kernels.batch_norm import batch_norm as batch_norm_operator
from spec_ref.kernels.group_norm import group_norm as group_norm_operator
from spec_ref.nn import arguments

__all__ = ["batch_norm", "group_norm", "layer_norm"]


def planes(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A norm's kernel takes ``(N, C, L)``."""
    return shape[0], shape[1], -1


def _shape(name: str, tensor: Any) -> tuple[int, ...]:
    return arguments.floating_shape(name, require_tensor(tensor, name))


def _channels(input: Tensor, **per_channel: Tensor | None) -> int:
    """Their number. Each of the other tensors must have an entry for each, or be None."""
    if len(shape := _shape("input", input)) < 2:
        raise ValueError(f"the input must be (N, C, ...), got shape {shape}")
    for name, tensor in per_channel.items():
        if tensor is not None and _shape(name, tensor) != shape[1:2]:
            raise ValueError(
                f"the input has {shape[1]} channels, but {name} has shape {tuple(tensor.shape)}"
            )
    return shape[1]


def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-05,
) -> Tensor:
    """What `BatchNorm2d` computes, for ``(N, C, ...)``. Training updates the statistics."""
    state = running_mean, running_var, weight, bias
    return over_batch(input, *state, training, momentum, eps, joins_ranks=False)


def over_batch(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
    joins_ranks: bool,
) -> Tensor:
    """With `joins_ranks`, the local inputs of all ranks make one batch."""
    state = {"weight": weight, "bias": bias}
    state |= {"running_mean": running_mean, "running_var": running_var}
    channels = _channels(input, **state)
    tracks = running_mean is not None
    if tracks != (running_var is not None):
        raise RuntimeError("give both running_mean and running_var, or neither")
    if not (training or tracks):
        raise RuntimeError("without training, batch_norm needs running_mean and running_var")
    count = input.numel() // max(channels, 1)
    total: Callable[[Tensor], Tensor] | None = None
    if joins_ranks and input.is_local and (world := ranks.world()).size > 1:
        count = sum(world.gather(f"a batch norm of {channels} channels", count))
        total = global_tensors.summed_over_ranks
    if training and count == 1:
        raise ValueError(f"a batch needs more than one value in each channel: {tuple(input.shape)}")
    updates = bool(training and tracks)
    momentum, eps = (
        arguments.real("momentum", momentum) if updates else 0.0,
        arguments.real("eps", eps),
    )

    def whole(*tensors: Tensor | None) -> Tensor:
        settings = momentum, eps, bool(training)
        return apply(batch_norm_operator, *tensors, *settings, fold=planes, updates=updates)

    if not (count and (total or global_tensors.is_batch_split(input))):
        return whole(input, *state.values())
    require_together(input=input, **state)
    if not training:
        return global_tensors.batchwise(whole, input, shared=list(state.values()))
    return _over_divided_batch(input, count, total or (lambda sums: sums), momentum, eps, **state)


def _over_divided_batch(
    input: Tensor,
    count: int,
    total: Callable[[Tensor], Tensor],
    momentum: float,
    eps: float,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Tensor | None,
    running_var: Tensor | None,
) -> Tensor:
    """The kernel would need the whole batch. Composed, only each channel's sums travel."""
    dtype = dtypes.promote(*(t.dtype for t in (input, weight, bias) if t is not None))
    x, axes = widened(input.to(dtype)), [0, *range(2, input.ndim)]
    mean = total(x.sum(axes, keepdim=True)) / count
    centred = x - mean
    variance = total((centred * centred).sum(axes, keepdim=True)) / count
    y = centred / (variance + eps).sqrt()
    y = y if weight is None else y * widened(weight).reshape(mean.shape)
    y = y if bias is None else y + widened(bias).reshape(mean.shape)
    with no_grad():
        for buffer, new in ((running_mean, mean), (running_var, variance * (count / (count - 1)))):
            if buffer is not None:
                old = widened(buffer)
                buffer.copy_(old + momentum * (new.reshape(-1) - old))
    return y.to(dtype)


def checked_groups(num_groups: int, channels: int) -> int:
    if channels % (groups := arguments.integer("num_groups", num_groups, low=1)):
        raise ValueError(f"{channels} channels cannot be divided into {groups} equal groups")
    return groups


def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-05,
    num_channels: int | None = None,
) -> Tensor:
    """What `GroupNorm` computes. If `num_channels` is given, the input must have so many."""
    channels = _channels(input, weight=weight, bias=bias)
    if num_channels not in (None, channels):
        raise ValueError(f"the input has {channels} channels, but num_channels is {num_channels}")
    groups, eps = checked_groups(num_groups, channels), arguments.real("eps", eps)
    return apply(group_norm_operator, input, weight, bias, groups, eps, True, fold=planes)


def layer_norm(
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-05,
) -> Tensor:
    """What `LayerNorm` computes. Either of `weight` and `bias` may be given without the other."""
    return over_last_axes(input, normalized_shape, weight, bias, eps, centred=True)


def checked_shape(normalized_shape: Any) -> tuple[int, ...]:
    """From one length or several."""
    is_several = isinstance(normalized_shape, Iterable)
    lengths = tuple(normalized_shape) if is_several else (normalized_shape,)
    if not lengths:
        raise ValueError("normalized_shape needs at least one length")
    return tuple(arguments.integer("normalized_shape", length, low=0) for length in lengths)


def over_last_axes(
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float,
    centred: bool,
) -> Tensor:
    """The layer norm, or if not `centred` the RMS norm."""
    shape, last = _shape("input", input), checked_shape(normalized_shape)
    if shape[-len(last) :] != last:
        raise RuntimeError(f"the input's shape {shape} does not end in normalized_shape {last}")
    for name, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None and _shape(name, tensor) != last:
            raise RuntimeError(f"normalized_shape is {last}, but {name} is {tuple(tensor.shape)}")
    if shape == last:  # Ranks may divide the first axis, so it must not be a normalised one.
        batch = input.reshape(1, *shape)
        return over_last_axes(batch, last, weight, bias, eps, centred).reshape(shape)
    length, eps = math.prod(last), arguments.real("eps", eps)
    if len(last) > 1:
        weight, bias = (None if t is None else t.reshape(length) for t in (weight, bias))
    return apply(
        group_norm_operator, input, weight, bias, 1, eps, centred, fold=lambda _: (-1, length, 1)
    )
