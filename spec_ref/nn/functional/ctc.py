"""Connectionist temporal classification, composed from the functions of tensors.

A target of L classes has ``2 * L + 1`` states: its classes, with a blank before and after each. At
each step a path stays in its state, goes on to the next, or skips a blank between two classes that
differ. All probabilities are held as logarithms.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from spec_ref import functions
from spec_ref.core import ranks
from spec_ref.core.global_tensors import batchwise, layout_of
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions import gathering
from spec_ref.functions.declaring import with_gradient
from spec_ref.functions.operands import widened
from spec_ref.nn import arguments
from spec_ref.nn.functional.losses import REDUCTIONS

__all__ = ["ctc_loss"]


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """As `CTCLoss`."""
    arguments.require_floating("log_probs", require_tensor(log_probs, "log_probs"))
    arguments.choice("reduction", reduction, REDUCTIONS)
    if log_probs.ndim not in (2, 3) or log_probs.numel() == 0:
        raise RuntimeError(
            f"log_probs must be (T, N, C) or (T, C), and not empty; got {tuple(log_probs.shape)}"
        )
    x = log_probs if log_probs.ndim == 3 else log_probs.unsqueeze(1)
    steps, batch, classes = x.shape
    frames = _lengths("input_lengths", input_lengths, batch)
    if frames.max() > steps:
        raise RuntimeError(f"input_lengths has {frames.max()}, but there are {steps} steps")
    lengths = _lengths("target_lengths", target_lengths, batch)
    states = _states(targets, lengths, arguments.integer("blank", blank, 0, classes - 1), classes)

    def losses_of(piece: Tensor) -> Tensor:
        own: Any = slice(None)
        if x.is_global and piece.shape[1] < batch:
            own = layout_of(x).region(ranks.world().rank)[1]
        losses = _losses(widened(piece), states[own], frames[own], lengths[own], zero_infinity)
        if reduction == "mean":
            return losses / gathering.on_device_of(losses, np.maximum(lengths[own], 1) * batch)
        return losses

    losses = batchwise(losses_of, x, axes=[1])
    return (losses if reduction == "none" and x is log_probs else losses.sum()).to(x.dtype)


def _lengths(name: str, given: Any, batch: int) -> np.ndarray:
    lengths = np.atleast_1d(arguments.whole_numbers(name, given))
    if lengths.shape != (batch,) or lengths.min() < 0:
        raise RuntimeError(f"{name} needs one of 0 or more for each of {batch} samples: {lengths}")
    return lengths


def _states(targets: Tensor, lengths: np.ndarray, blank: int, classes: int) -> np.ndarray:
    """The class of each state of each sample. Past a target's end they are blanks."""
    given = arguments.whole_numbers("targets", require_tensor(targets, "targets"))
    is_padded = given.ndim == 2 and len(given) == len(lengths) and given.shape[1] >= lengths.max()
    if not (is_padded or given.shape == (lengths.sum(),)):
        raise RuntimeError(
            f"for the target_lengths {lengths}, targets must be ({lengths.sum()},), or "
            f"({len(lengths)}, S) with S at least {lengths.max()}; got {given.shape}"
        )
    is_used = np.arange(lengths.max()) < lengths[:, None]
    used = given[:, : lengths.max()][is_used] if is_padded else given
    if (strays := used[(used < 0) | (used >= classes)]).size:
        raise IndexError(f"targets has the class {strays[0]}, but there are {classes} classes")
    states = np.full((len(lengths), 2 * lengths.max() + 1), blank)
    states[:, 1::2][is_used] = used
    return states


def _log_sum(terms: Tensor, dim: int) -> Tensor:
    top = terms.amax(dim, keepdim=True)
    top = functions.where(top == -math.inf, 0, top)
    return (terms - top).exp().sum(dim).log() + top.squeeze(dim)


def _losses(
    x: Tensor, states: np.ndarray, frames: np.ndarray, lengths: np.ndarray, zero_infinity: bool
) -> Tensor:
    (steps, batch, classes), width = x.shape, states.shape[1]
    on_device = partial(gathering.on_device_of, x)

    def allowing(where: Any) -> Tensor:
        return on_device(np.where(where, 0, -np.inf).astype(x.dtype.numpy))

    # Two states that no path reaches pad each row, so that a move is a shifted view.
    edge, place = allowing(np.zeros((batch, 2), bool)), np.arange(width)
    may_skip = np.zeros((batch, width + 2), bool)
    may_skip[:, 2:width] = states[:, 2:] != states[:, :-2]
    skips_into, skips_from = allowing(may_skip[:, :width]), allowing(may_skip[:, 2:])
    ends = allowing((place == 2 * lengths[:, None]) | (place == 2 * lengths[:, None] - 1))
    is_running = on_device(np.arange(steps)[:, None, None] < frames[:, None])
    index = on_device((np.arange(batch)[:, None] * classes + states).reshape(1, -1, 1))
    scores = gathering.gathered(x.detach().reshape(steps, batch * classes, 1), index)
    scores = scores.reshape(steps, batch, width)

    # Of reaching each state with the steps so far.
    reached = [allowing(np.broadcast_to(place == 0, states.shape))]
    for score, runs in zip(scores, is_running, strict=True):
        before = functions.cat([edge, reached[-1]], 1)
        moves = functions.stack([reached[-1], before[:, 1:-1], before[:, :-2] + skips_into])
        reached.append(functions.where(runs, _log_sum(moves, 0) + score, reached[-1]))
    losses = 0 - _log_sum(reached[-1] + ends, 1)
    counts = losses != math.inf if zero_infinity else on_device(np.ones(batch, bool))

    def backward(dy: Tensor, x: Tensor) -> list[Tensor]:
        # Of finishing from each state with the steps that remain.
        remaining = [ends]
        for step in range(steps - 1, 0, -1):
            after = functions.cat([remaining[-1] + scores[step], edge], 1)
            moves = functions.stack([after[:, :-2], after[:, 1:-1], after[:, 2:] + skips_from])
            remaining.append(functions.where(is_running[step], _log_sum(moves, 0), ends))
        through = functions.stack(reached[1:]) + functions.stack(remaining[::-1])
        shares = (through + losses[:, None]).exp().reshape(steps, batch * width, 1)
        of_classes = gathering.scattered(shares, index, batch * classes).reshape(x.shape)
        dx = (x.exp() - of_classes) * dy[:, None]
        return [functions.where(is_running & counts[:, None], dx, 0)]

    return with_gradient("ctc_loss", functions.where(counts, losses, 0), [x], backward, [x])
