"""Normalisation."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from spec_ref.core.apply import apply
from spec_ref.core.tensor import Tensor, require_tensor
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
    channels = _channels(
        input, weight=weight, bias=bias, running_mean=running_mean, running_var=running_var
    )
    tracks = running_mean is not None
    if tracks != (running_var is not None):
        raise RuntimeError("give both running_mean and running_var, or neither")
    if not (training or tracks):
        raise RuntimeError("without training, batch_norm needs running_mean and running_var")
    if training and input.numel() == channels > 0:
        raise ValueError(f"a batch needs more than one value in each channel: {tuple(input.shape)}")
    updates = bool(training and tracks)
    return apply(
        batch_norm_operator,
        *(input, weight, bias, running_mean, running_var),
        arguments.real("momentum", momentum) if updates else 0.0,
        arguments.real("eps", eps),
        bool(training),
        fold=planes,
        updates=updates,
    )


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
