"""The gradients of changes in place, and of many views that are taken at once.

A change to a view is recorded on its base. The base's views then follow it when next used.
"""

from __future__ import annotations

from collections.abc import Sequence

from spec_ref.core import operations
from spec_ref.core.autograd import Edge, Gradients, Node, is_grad_enabled
from spec_ref.core.operations import Result
from spec_ref.core.tape import gradient_edge, record, set_history
from spec_ref.core.tensor_base import Step, T, TensorBase
from spec_ref.core.values import Values


def tracks_change(target: TensorBase, source: TensorBase) -> bool:
    """Whether a change of `target` by `source` goes on the tape. It raises if it cannot."""
    if not is_grad_enabled():
        return False
    view = target._view_of
    base = target if view is None else view.base
    if not (target.requires_grad or source.requires_grad or base.requires_grad):
        return False
    if target._requires_grad or base._requires_grad:
        if not (target.requires_grad or source.requires_grad):
            return False
        what = "a trainable leaf" if target._requires_grad else "a view of a trainable leaf"
        raise RuntimeError(f"{what} can be changed in place only under no_grad()")
    if view is not None and not (view.steps and base._values.storage is target._values.storage):
        raise RuntimeError(
            "this view cannot be changed in place while it takes part in a gradient; clone() it. "
            "Such views are those taken under no_grad() or of a global tensor, and the inputs "
            "and outputs of a module with a full backward hook"
        )
    return True


def overwrite(target: TensorBase, source: TensorBase) -> None:
    """Copy in `source`, and its history if need be. Global tensors have one layout."""
    if not (tracks_change(target, source) and target.is_floating_point()):
        target._values.assign(source._values)
        return
    shape, view = source._values.shape, target._view_of
    if view is None:
        changed = target
        copied = Result("copy", target._values, lambda g: [g.sum_to(shape)], layout=target._layout)
        history = record(copied, source)._history
    else:
        changed, steps = view.base, view.steps or ()

        def backward(g: Values) -> list[Values]:
            rest, part = _taken_out(g, steps)
            return [rest, part.sum_to(shape)]

        history = record(
            Result("copy_to_view", changed._values, backward), changed, source
        )._history
    target._values.assign(source._values)
    set_history(changed, history)


def _taken_out(gradient: Values, steps: Sequence[Step]) -> tuple[Values, Values]:
    """A base's gradient with zeros in the place of a view, and what was there."""
    levels = [gradient.clone()]
    for operation, how in steps:
        levels.append(operation(levels[-1], how).values)
    part = levels[-1].clone()
    if part.size:
        levels[-1].fill(0)
    # The gradient's strides may differ from the base's, so that a reshape had to copy it.
    for inner, outer in zip(levels[:0:-1], levels[-2::-1], strict=True):
        if inner.storage is not outer.storage:
            outer.assign(inner.reshape(outer.shape))
    return levels[0], part


def pieces(whole: TensorBase[T], axis: int, parts: Sequence[int | slice]) -> tuple[T, ...]:
    """Views that cover one axis of a local tensor. One node joins all of their gradients."""
    values, new_tensor = whole._values, whole._of
    shape, dtype, device = values.shape, values.dtype, values.device

    def join(gradients: Gradients) -> Gradients:
        joined = Values.empty(shape, dtype, device)
        for part, gradient in zip(parts, gradients, strict=True):
            if not (place := joined.along(axis, part)).size:
                continue
            if gradient is None:
                place.fill(0)
            else:
                place.assign(gradient._values)
        return (new_tensor(joined),)  # type: ignore[return-value]

    is_recording = is_grad_enabled()
    edge = gradient_edge(whole) if is_recording else None
    # Each piece may have a backward pass of its own, and the node holds no values.
    node = edge and Node("split_backward", join, [edge], len(parts), is_reusable=True)
    outputs = tuple(new_tensor(values.along(axis, part)) for part in parts)
    for place, (part, output) in enumerate(zip(parts, outputs, strict=True)):
        step = operations.select, (*[slice(None)] * axis, part)
        output._become_view_of(whole, step if is_recording else None)
        output._history = None if node is None else Edge(node, place)
    return outputs
