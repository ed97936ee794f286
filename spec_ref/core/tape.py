"""Recording an operation as a node of the autograd graph, and storing the gradient of a leaf."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from typing import Any

from spec_ref.core import redistribution
from spec_ref.core.autograd import Edge, Gradients, Node, is_grad_enabled
from spec_ref.core.operations import Result
from spec_ref.core.placement import Layout
from spec_ref.core.tensor_base import Step, T, TensorBase, View
from spec_ref.core.values import Values


def record(
    result: Result, first: TensorBase[T], *others: TensorBase[T] | None, step: Step | None = None
) -> T:
    """Make a tensor of an operation's result, and put the operation on the tape if need be.

    A view can be changed in place while it takes part in a gradient only if its `step` is given.
    """
    values = result.values
    output = first._of(values, result.layout)
    if values.storage is first._values.storage:
        is_followed = step is not None and is_grad_enabled()
        if is_followed and first._view_of is not None:
            gradient_edge(first)  # Brings it up to date, so that the new view rests on it.
        output._become_view_of(first, step if is_followed else None)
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
    view = tensor._view_of
    if view is not None and view.base._history is not view.base_history:
        _follow_base(tensor, view)
    if tensor._history is not None or not tensor._requires_grad:
        return tensor._history
    if tensor._accumulator is None:
        tensor._accumulator = Node("accumulate_grad", _accumulate_into(weakref.ref(tensor)))
    return Edge(tensor._accumulator, 0)


def set_history(tensor: TensorBase, history: Edge | None) -> None:
    tensor._history = history
    if tensor._retention is not None:
        retain_gradient(tensor)


def retain_gradient(tensor: TensorBase) -> None:
    """Add the gradient of the tensor's present values into its ``grad``, as if it were a leaf."""
    if tensor._retention is not None:
        tensor._retention.remove()
    if (edge := tensor._history) is not None:
        accumulate, output = _accumulate_into(weakref.ref(tensor)), edge.output
        tensor._retention = edge.node.register_hook(
            lambda _, gradients: accumulate((gradients[output],)) or None
        )


def _follow_base(tensor: TensorBase, view: View) -> None:
    """Give a view the history that it would have if it were taken now."""
    if tensor._requires_grad:
        return
    if view.steps is None:
        raise RuntimeError("this view's base was changed in place since; take the view again")
    base, history = view.base, view.base._history
    tensor._view_of = View(base, history, view.steps)
    if base._values.storage is not tensor._values.storage:  # Its `data` was replaced.
        return
    source = base
    for operation, how in view.steps if history else ():
        result = operation(source._values, how)
        history = Edge(_operation_node(result, [source], [history], base._of), 0)
        source = base._of(result.values)
    set_history(tensor, history)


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
    reads = result.reads
    if result.read_for:
        reads = [read for read, place in zip(reads, result.read_for, strict=True) if edges[place]]
    versions = [(read.storage, read.storage.version) for read in reads]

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

    return Node(
        f"{name}_backward", rule, edges, allocates=result.allocates, rearranges=result.rearranges
    )


def _accumulate_into(leaf_reference: weakref.ref[TensorBase]) -> Callable[[Gradients], Gradients]:
    """The rule that adds each gradient it is given into the leaf's ``grad``."""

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

    return accumulate
