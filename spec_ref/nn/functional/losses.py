"""Losses. Each has a class in `spec_ref.nn`, whose docstring gives its formula."""

from __future__ import annotations

import math

import numpy as np

from spec_ref import functions
from spec_ref.core import dtypes
from spec_ref.core.apply import apply
from spec_ref.core.global_tensors import batchwise, gathered, is_batch_split
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.core.values import broadcast_shape
from spec_ref.functions import gathering
from spec_ref.functions.declaring import with_gradient
from spec_ref.functions.operands import widened
from spec_ref.kernels import loss
from spec_ref.kernels.elementwise_loss import elementwise_loss
from spec_ref.nn import arguments
from spec_ref.nn.functional.distances import distance, promoted

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "kl_div",
    "l1_loss",
    "margin_ranking_loss",
    "mse_loss",
    "nll_loss",
    "smooth_l1_loss",
    "triplet_margin_loss",
]

REDUCTIONS = ("none", "mean", "sum")
KL_REDUCTIONS = (*REDUCTIONS, "batchmean")


def checked_smoothing(label_smoothing: float) -> float:
    if not 0 <= (smoothing := arguments.real("label_smoothing", label_smoothing)) <= 1:
        raise ValueError(f"label_smoothing must be from 0 to 1, got {smoothing}")
    return smoothing


def checked_ignore_index(ignore_index: int) -> int:
    return arguments.integer("ignore_index", ignore_index, -(2**63), 2**63 - 1)


def _checked_reduction(reduction: str) -> str:
    return arguments.choice("reduction", reduction, REDUCTIONS)


def _reduced(losses: Tensor, reduction: str, divisor: Tensor | int) -> Tensor:
    """A mean divides by the sum of `divisor`."""
    if _checked_reduction(reduction) != "mean":
        return losses if reduction == "none" else losses.sum()
    return losses.sum() / (divisor.sum() if isinstance(divisor, Tensor) else divisor)


# Losses of classes


def _check_classes(input: Tensor, target: Tensor, weight: Tensor | None) -> None:
    arguments.require_floating("input", require_tensor(input, "input"))
    shape, axis = tuple(input.shape), min(input.ndim - 1, 1)
    if input.ndim == 0 or shape[axis] == 0:
        raise RuntimeError(f"input must have an axis of at least one class, got {shape}")
    is_soft = require_tensor(target, "target").is_floating_point()
    if not (is_soft or target.dtype in (dtypes.int32, dtypes.int64)):
        raise RuntimeError(f"target must be int32, int64 or floating, got {target.dtype}")
    if target.shape != (due := shape if is_soft else (*shape[:axis], *shape[2:])):
        raise RuntimeError(
            f"for an input of {shape}, a target of {target.dtype} must have shape {due}, "
            f"got {tuple(target.shape)}"
        )
    if weight is not None:
        arguments.require_floating("weight", require_tensor(weight, "weight"))
        if weight.shape != (due := (shape[axis],)):
            raise RuntimeError(f"weight must have shape {due}, got {tuple(weight.shape)}")


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """As `CrossEntropyLoss`."""
    _check_classes(input, target, weight)
    settings = checked_ignore_index(ignore_index), checked_smoothing(label_smoothing)
    if input.ndim > 1 and is_batch_split(input):
        return _cross_entropy_by_rows(input, target, weight, *settings, reduction)
    operands = (input[None], target[None]) if input.ndim == 1 else (input, target)
    y = apply(loss.cross_entropy, *operands, weight, *settings, _checked_reduction(reduction))
    return y.reshape(()) if input.ndim == 1 else y


def _cross_entropy_by_rows(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    smoothing: float,
    reduction: str,
) -> Tensor:
    """Each rank finds the losses of its own rows, and only their sums travel."""
    _require_beside(input, target=target, weight=weight)

    def losses_of(x: Tensor, target: Tensor, weight: Tensor | None) -> Tensor:
        wide = [None if t is None else widened(t) for t in (x, target, weight)]
        return apply(loss.cross_entropy, *wide, ignore_index, smoothing, "none")

    constant = None if weight is None else weight.detach()
    losses = batchwise(losses_of, input, target, shared=[constant])
    if target.is_floating_point():
        return _reduced(losses, reduction, losses.numel()).to(input.dtype)
    weights = _target_weights(input, target, constant, ignore_index)
    return _reduced(losses, reduction, weights).to(input.dtype)


def _require_beside(input: Tensor, **others: Tensor | None) -> None:
    require_together(input=input, **others)
    for name, other in others.items():
        if other is not None and other.is_floating_point() and other.dtype is not input.dtype:
            raise RuntimeError(
                f"input is {input.dtype} but {name} is {other.dtype}; convert one with .to()"
            )


def _target_weights(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int
) -> Tensor:
    """Of each target's class, or 0 where it is ignored."""
    classes, dtype = input.shape[min(input.ndim - 1, 1)], input.dtype.numpy

    def local(target: Tensor, weight: Tensor | None) -> Tensor:
        if weight is None:
            weight = gathering.on_device_of(target, np.ones(classes, dtype))
        counts = target != ignore_index
        weights = functions.index_select(weight, 0, (target * counts).reshape(target.numel()))
        return functions.where(counts, widened(weights).reshape(target.shape), 0)

    return batchwise(local, target, shared=[None if weight is None else weight.detach()])


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """As `NLLLoss`."""
    gathering.require_indices("target", target)
    _check_classes(input, target, weight)
    _require_beside(input, target=target, weight=weight)
    ignore_index = checked_ignore_index(ignore_index)

    def picked(x: Tensor, target: Tensor) -> Tensor:
        axis, counts = min(x.ndim - 1, 1), target != ignore_index
        batch, classes, rest = gathering.around(x.shape, axis, axis + 1)
        index = (target * counts).reshape(batch, 1, rest)
        found = gathering.gathered(x.reshape(batch, classes, rest), index).reshape(target.shape)
        # What an ignored target has picked may be -inf.
        return functions.where(counts, widened(found), 0)

    on_ranks = batchwise if input.ndim > 1 or not input.is_global else gathered
    scores = on_ranks(picked, input, target)
    weights = _target_weights(input, target, weight, ignore_index)
    return _reduced(-scores * weights, reduction, weights).to(input.dtype)


# Losses of each element


def _elementwise(
    kind: str,
    input: Tensor,
    target: Tensor,
    reduction: str,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    beta: float = 0.0,
) -> Tensor:
    arguments.require_floating("input", require_tensor(input, "input"))
    shapes = tuple(input.shape), tuple(require_tensor(target, "target").shape)
    if kind.startswith("bce") and shapes[0] != shapes[1]:
        raise RuntimeError(f"target must have the input's shape {shapes[0]}, got {shapes[1]}")
    shape = broadcast_shape(*shapes)

    def spread(name: str, tensor: Tensor | None) -> Tensor | None:
        if tensor is None:
            return None
        if broadcast_shape(own := tuple(require_tensor(tensor, name).shape), shape) != shape:
            raise RuntimeError(f"{name} of shape {own} does not broadcast to the input's {shape}")
        tensor = tensor if tensor.is_floating_point() else tensor.to(input.dtype)
        return tensor if own == shape else tensor.expand(*shape)

    operands = {"input": input, "target": target, "weight": weight, "pos_weight": pos_weight}
    x, *others = (spread(name, tensor) for name, tensor in operands.items())
    assert x is not None
    if not is_batch_split(x):
        return apply(elementwise_loss, x, *others, kind, beta, reduction)

    def losses_of(*arrays: Tensor | None) -> Tensor:
        wide = [None if array is None else widened(array) for array in arrays]
        return apply(elementwise_loss, *wide, kind, beta, "none")

    # Each rank finds the losses of its own rows, and only their sum travels.
    require_together(**operands)
    weights = [None if array is None else array.detach() for array in others[1:]]
    losses = batchwise(losses_of, x, others[0], *weights)
    dtype = dtypes.promote(*(array.dtype for array in (x, *others) if array is not None))
    if reduction == "batchmean":
        return _reduced(losses, "mean", max(len(losses), 1)).to(dtype)
    return _reduced(losses, reduction, max(losses.numel(), 1)).to(dtype)


def l1_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """As `L1Loss`."""
    return _elementwise("l1", input, target, _checked_reduction(reduction))


def mse_loss(input: Tensor, target: Tensor, reduction: str = "mean") -> Tensor:
    """As `MSELoss`."""
    return _elementwise("mse", input, target, _checked_reduction(reduction))


def smooth_l1_loss(
    input: Tensor, target: Tensor, beta: float = 1.0, reduction: str = "mean"
) -> Tensor:
    """As `SmoothL1Loss`."""
    if not 0 <= (beta := arguments.real("beta", beta)) < math.inf:
        raise ValueError(f"beta must be finite and at least 0, got {beta}")
    kind = "smooth_l1" if beta else "l1"
    return _elementwise(kind, input, target, _checked_reduction(reduction), beta=beta)


def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    """As `BCELoss`."""
    return _elementwise("bce", input, target, _checked_reduction(reduction), weight)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    pos_weight: Tensor | None = None,
    reduction: str = "mean",
) -> Tensor:
    """As `BCEWithLogitsLoss`."""
    reduction = _checked_reduction(reduction)
    return _elementwise("bce_with_logits", input, target, reduction, weight, pos_weight)


def kl_div(
    input: Tensor, target: Tensor, log_target: bool = False, reduction: str = "mean"
) -> Tensor:
    """As `KLDivLoss`."""
    reduction = arguments.choice("reduction", reduction, KL_REDUCTIONS)
    if reduction == "batchmean" and require_tensor(input, "input").ndim == 0:
        reduction = "sum"
    return _elementwise("kl_div_log_target" if log_target else "kl_div", input, target, reduction)


# Losses with a margin


def _hinge_backward(dy: Tensor, gaps: Tensor) -> list[Tensor]:
    # Unlike a comparison, `sign` allows either side where rounding may have crossed the kink.
    return [dy * functions.minimum(gaps.sign() + 1, 1)]


def _hinge(excess: Tensor, margin: float, reduction: str) -> Tensor:
    def losses_of(gaps: Tensor) -> Tensor:
        losses = functions.maximum(gaps.detach(), 0)
        return with_gradient("hinge", losses, [gaps], _hinge_backward, [gaps])

    losses = batchwise(losses_of, excess + arguments.real("margin", margin))
    return _reduced(losses, reduction, max(losses.numel(), 1))


def margin_ranking_loss(
    input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, reduction: str = "mean"
) -> Tensor:
    """As `MarginRankingLoss`."""
    dtype, (first, second, sign) = promoted(input1=input1, input2=input2, target=target)
    return _hinge((second - first) * sign, margin, reduction).to(dtype)


def triplet_margin_loss(
    anchor: Tensor,
    positive: Tensor,
    negative: Tensor,
    *,
    margin: float = 1.0,
    p: float = 2.0,
    eps: float = 1e-6,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """As `TripletMarginLoss`."""
    dtype, operands = promoted(anchor=anchor, positive=positive, negative=negative)
    anchor, positive, negative = operands
    far = distance(anchor, negative, p, eps)
    if swap:
        far = functions.minimum(far, distance(positive, negative, p, eps))
    return _hinge(distance(anchor, positive, p, eps) - far, margin, reduction).to(dtype)


def combined_margin(x: Tensor, label: Tensor, m1: float, m2: float, m3: float) -> Tensor:
    arguments.require_floating("x", require_tensor(x, "x"))
    gathering.require_indices("label", label)
    require_together(x=x, label=label)
    if x.ndim != 2 or label.shape != x.shape[:1] or x.shape[1] == 0:
        raise RuntimeError(
            "x must be (N, C) with at least one class, and label (N,); "
            f"got {tuple(x.shape)} and {tuple(label.shape)}"
        )
    m1, m2, m3 = map(arguments.real, ("m1", "m2", "m3"), (m1, m2, m3))

    def local(x: Tensor, label: Tensor) -> Tensor:
        classes, column = x.shape[1], label[:, None]
        is_known = (column >= 0) & (column < classes)
        cosine = functions.where(is_known, functions.gather(x, 1, column * is_known), 0)
        moved = functions.cos(functions.acos(widened(cosine)) * m1 + m2) - m3
        is_label = column == gathering.on_device_of(x, np.arange(classes))
        return functions.where(is_label, moved.to(x.dtype), x)

    return batchwise(local, x, label)
