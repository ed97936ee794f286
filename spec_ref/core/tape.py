"""Recording an operation as a node of the autograd graph, and storing the gradient of a leaf."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from spec_ref.core import redistribution
from spec_ref.core.autograd import Edge, Gradients, Node, is_grad_enabled
from spec_ref.core.operations import Result
from spec_ref.core.placement import Layout
from spec_ref.core.tensor_base import T, TensorBase
from spec_ref.core.values import Values


def record(result: Result, first: TensorBase[T], *others: TensorBase[T] | None) -> T:
    """Make a tensor of an operation's result, and put the operation on the tape if need be."""
    values = result.values
    output = first._of(values, result.layout)
    if values.storage is first._values.storage:
        output._become_view_of(first)
    inputs = (first, *others)
    for tensor in inputs:
        if tensor is not None and (tensor._requires_grad or tensor._history or tensor._view_of):
            break
    else:
        return output
    if is_grad_enabled() and values.dtype.is_floating_point:
        edges = [None if tensor is None else gradient_edge(tensor) for tensor in inputs]
        if any(edges):
            output._history = Edge(_operation_node(result, inputs, edges, first._of), 0)
    return output


def gradient_edge(tensor: TensorBase) -> Edge | None:
    """Where the tensor's gradient goes, or None if it needs no gradient."""
    if tensor._view_of is not None and tensor._view_of[0]._history is not tensor._view_of[1]:
        raise RuntimeError("this view's base was changed in place since; take the view again")
    if tensor._history is not None or not tensor._requires_grad:
        return tensor._history
    if tensor._accumulator is None:
        tensor._accumulator = _accumulator_node(weakref.ref(tensor))
    return Edge(tensor._accumulator, 0)


def _operation_node(
    result: Result,
    inputs: Sequence[TensorBase | None],
    edges: list[Edge | None],
    new_tensor: Callable[[Values, Layout | None], Any],
) -> Node:
    name, values, backward = result.name, result.values, result.backward
    # The tape holds only these descriptions, so that it does not keep every value alive.
    kinds = [None if t is None else (t.dtype, t._values.device, t._layout) for t in inputs]
    dtype, device = values.dtype, values.device
    versions = [(read.storage, read.storage.version) for read in result.reads]

    def rule(grad_outputs: Gradients) -> Gradients:
        if any(storage.version != version for storage, version in versions):
            raise RuntimeError(f"the gradient of {name} needs a tensor that was changed in place")
        assert grad_outputs[0] is not None
        gradients = backward(grad_outputs[0]._values.cast(dtype).moved(device))
        return tuple(
            new_tensor(gradient.cast(kind[0]).moved(kind[1]), kind[2] and kind[2].summed())
            if edge and kind and gradient
            else None
            for edge, kind, gradient in zip(edges, kinds, gradients, strict=True)
        )

    return Node(f"{name}_backward", rule, edges, allocates=result.allocates)


def _accumulator_node(leaf_reference: weakref.ref[TensorBase]) -> Node:
    """The node that adds each gradient it is given into the leaf's ``grad``."""

    def accumulate(gradients: Gradients) -> Gradients:
        leaf, gradient = leaf_reference(), gradients[0]
        if leaf is None or not leaf.requires_grad or gradient is None:
            return ()
        values, is_spare = gradient._values, gradient._is_spare
        if leaf._layout is not None:
            layout = gradient._require_layout("this operation")
            if layout != leaf._layout:
                values, is_spare = redistribution.converted(values, layout, leaf._layout), False
        values = values.like(leaf._values)
        if leaf._grad is None:
            leaf._grad = leaf._of(values if is_spare else values.clone(), leaf._layout)
        else:
            leaf._grad._values.assign(leaf._grad._values.add(values))
        return ()

    return Node("accumulate_grad", accumulate)
