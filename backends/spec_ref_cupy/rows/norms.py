"""Which kernels serve a batch norm or a group norm of (N, C, L)."""

from __future__ import annotations

from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref_cupy import instance_norm, instance_norm_channels_last
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.instance_norm import Saved, Shape
from spec_ref_cupy.rows import layer_norm, pooled_norm
from spec_ref_cupy.rows.pooled_norm import Gradients


def _as_one_sample(x: Array) -> Shape | None:
    """With the channels last, a batch norm is the instance norm of one long sample."""
    batch, channels, length = x.shape
    return None if length > 1 and x.flags.c_contiguous else (1, channels, batch * length)


def batch_norm(
    x: Array,
    weight: Array | None,
    bias: Array | None,
    running_mean: Array | None,
    running_var: Array | None,
    momentum: float,
    eps: float,
    training: bool,
) -> tuple[Array, Saved]:
    running = None
    if running_mean is not None:
        running = RunningStatistics(running_mean, running_var, momentum, not training)
    if sample := _as_one_sample(x):
        return instance_norm_channels_last.forward(x, weight, bias, eps, running, sample)
    if not training:
        return instance_norm.forward(x, weight, bias, eps, running)
    y, normalizers = pooled_norm.forward(x, weight, bias, eps, running, None, True)
    return y, (normalizers, False)


def batch_norm_backward(
    dy: Array,
    x: Array,
    weight: Array | None,
    saved: Saved,
    training: bool,
    parameter_gradients: bool,
) -> Gradients:
    if sample := _as_one_sample(x):
        return instance_norm_channels_last.backward(
            dy, x, weight, saved, parameter_gradients, sample
        )
    if not training:
        return instance_norm.backward(dy, x, weight, saved, parameter_gradients)
    return pooled_norm.backward(dy, x, weight, saved[0], None, True, parameter_gradients)


def group_norm(
    x: Array, weight: Array | None, bias: Array | None, groups: int, eps: float, centred: bool
) -> tuple[Array, Array]:
    if groups == x.shape[2] == 1:
        return layer_norm.forward(x, weight, bias, eps, centred)
    return pooled_norm.forward(x, weight, bias, eps, None, groups, centred)


def group_norm_backward(
    dy: Array,
    x: Array,
    weight: Array | None,
    saved: Array,
    groups: int,
    centred: bool,
    parameter_gradients: bool,
) -> Gradients:
    if groups == x.shape[2] == 1:
        return layer_norm.backward(dy, x, weight, saved, centred, parameter_gradients)
    return pooled_norm.backward(dy, x, weight, saved, groups, centred, parameter_gradients)
