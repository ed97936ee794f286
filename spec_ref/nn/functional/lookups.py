"""Looking up rows by their numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref import functions
from spec_ref.core.autograd import no_grad
from spec_ref.core.global_tensors import batchwise, is_batch_split
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.functions import gathering
from spec_ref.functions.declaring import on_whole_tensors, with_gradient
from spec_ref.functions.operands import widened
from spec_ref.nn import arguments
from spec_ref.nn.functional.distances import promoted

__all__ = ["embedding", "one_hot"]


def padding_row(padding_idx: int | None, rows: int) -> int | None:
    if padding_idx is None:
        return None
    return arguments.integer("padding_idx", padding_idx, -rows, rows - 1) % rows


def refuse_sparse(sparse: bool) -> None:
    if sparse:
        raise ValueError("sparse must be False: there are no sparse tensors")


def _uses(index: Tensor, rows: int) -> Tensor:
    """How often `index` names each row, as a column."""
    shape = 1, index.numel(), 1
    ones = gathering.on_device_of(index, np.ones(shape, np.int64))
    return gathering.scattered(ones, index.reshape(shape), rows).reshape(rows, 1)


@on_whole_tensors
def _shortened(weight: Tensor, index: Tensor, max_norm: float, norm_type: float) -> Tensor:
    dtype, (rows,) = promoted(weight=weight)
    norms = rows.norm(norm_type, 1, True)
    shorter = functions.where(norms > max_norm, rows * (max_norm / (norms + 1e-7)), rows)
    return functions.where(_uses(index, len(rows)) > 0, shorter.to(dtype), weight)


@on_whole_tensors
def _looked_up(weight: Tensor, input: Tensor, padding: int | None, by_frequency: bool) -> Tensor:
    (rows, width), index = weight.shape, input.reshape(1, input.numel(), 1)

    def backward(dy: Tensor, index: Tensor) -> list[Tensor]:
        # A sum may be past the range of float16, where the mean is not.
        terms = widened(dy) if by_frequency else dy
        sums = gathering.scattered(terms, index, rows).reshape(rows, width)
        if padding is not None:
            sums[padding] = 0
        return [sums / _uses(index, rows).clamp(min=1).to(sums.dtype) if by_frequency else sums]

    y = gathering.gathered(weight.detach()[None], index)
    return with_gradient("embedding", y, [weight], backward, [index]).reshape(*input.shape, width)


def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """As `Embedding`. With `max_norm`, it changes `weight`."""
    refuse_sparse(sparse)
    gathering.require_indices("input", input)
    require_together(input=input, weight=require_tensor(weight, "weight"))
    if weight.ndim != 2:
        raise RuntimeError(f"weight must have two axes, got shape {tuple(weight.shape)}")
    padding = padding_row(padding_idx, len(weight))
    if max_norm is not None:
        limits = arguments.real("max_norm", max_norm), arguments.real("norm_type", norm_type)
        with no_grad():
            weight.copy_(_shortened(weight, input, *limits))
    # How often a row is used is a matter of the whole batch.
    if is_batch_split(input) and not scale_grad_by_freq:
        return batchwise(
            lambda x, rows: _looked_up(rows, x, padding, False), input, shared=[weight]
        )
    return _looked_up(weight, input, padding, scale_grad_by_freq)


@on_whole_tensors
def one_hot(input: Tensor, num_classes: int = -1, on_value: Any = 1, off_value: Any = 0) -> Tensor:
    """A new last axis, with `on_value` at each class of `input` and `off_value` elsewhere.

    The result is float32 if either value is a float, and else int64. By default there is one class
    more than the largest in `input`.
    """
    gathering.require_indices("input", input)
    classes = gathering.indices_on_host(input)
    if arguments.integer("num_classes", num_classes, -1) == -1:
        if classes.size == 0:
            raise RuntimeError("num_classes must be given for an input without elements")
        num_classes = int(classes.max()) + 1
    if (strays := classes[(classes < 0) | (classes >= num_classes)]).size:
        raise RuntimeError(f"input has the class {strays[0]}, but there are {num_classes} classes")
    values = np.array([off_value, on_value])
    dtype = np.float32 if values.dtype.kind == "f" else np.int64
    y = np.full((*classes.shape, num_classes), off_value, dtype)
    np.put_along_axis(y, classes[..., None], on_value, -1)
    return gathering.on_device_of(input, y)
