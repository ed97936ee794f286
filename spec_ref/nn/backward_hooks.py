"""How a module's backward hooks are attached to the tape."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from spec_ref.core.autograd import Edge, Gradients, Node, is_grad_enabled, replaced
from spec_ref.core.hooks import Hook
from spec_ref.core.tape import gradient_edge
from spec_ref.core.tensor import Tensor


class FullHooks:
    """The full hooks of one call.

    The inputs pass through one identity node and the outputs through another. On the way back
    the second notes ``grad_output``, and the first calls the hooks.
    """

    def __init__(self, module: object, hooks: Sequence[Hook]) -> None:
        self._module = module
        self._hooks = hooks
        self._grad_output: Gradients | None = None

    def inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        self._input_count = len(args)
        self._inputs_need_gradients = any(map(_needs_gradient, args))
        return _through_node("module_inputs", args, self._at_inputs)

    def outputs(self, output: Any) -> Any:
        if not isinstance(output, tuple):
            return _through_node("module_outputs", (output,), self._at_outputs)[0]
        views = _through_node("module_outputs", output, self._at_outputs)
        return type(output)(*views) if hasattr(output, "_fields") else views

    def _at_outputs(self, grad_output: Gradients) -> Gradients:
        self._grad_output = grad_output
        if not self._inputs_need_gradients:
            answer = self._at_inputs((None,) * self._input_count)
            if any(gradient is not None for gradient in answer):
                raise RuntimeError("a backward hook returned a gradient, but no input needs one")
        return grad_output

    def _at_inputs(self, grad_input: Gradients) -> Gradients:
        grad_output, self._grad_output = self._grad_output, None
        if grad_output is not None:
            for hook in self._hooks:
                grad_input = replaced(grad_input, hook(self._module, grad_input, grad_output))
        return grad_input


def _needs_gradient(value: object) -> bool:
    return isinstance(value, Tensor) and value.requires_grad and is_grad_enabled()


def _through_node(
    name: str, values: tuple[Any, ...], rule: Callable[[Gradients], Gradients]
) -> tuple[Any, ...]:
    """`values`, with each tensor that needs a gradient replaced by a view out of one new node."""
    edges = [gradient_edge(value) if _needs_gradient(value) else None for value in values]
    node = Node(name, rule, edges, outputs=len(values))
    views = list(values)
    for place, (value, edge) in enumerate(zip(values, edges, strict=True)):
        if edge is not None:
            views[place] = value.detach()
            views[place]._become_view_of(value)
            views[place]._history = Edge(node, place)
    return tuple(views)


def attach_non_full(module: object, hooks: Sequence[Hook], output: Any) -> Node | None:
    """Attach the hooks to the last operation of the first output tensor, and return its node."""
    while not isinstance(output, Tensor):
        if isinstance(output, Mapping):
            output = next((value for value in output.values() if isinstance(value, Tensor)), None)
        elif isinstance(output, (tuple, list)) and output:
            output = output[0]
        else:
            return None
    if output.grad_fn is not None:
        for hook in hooks:
            output.grad_fn.register_hook(partial(hook, module))
    return output.grad_fn


def why_incomplete(args: Any, result: Any, grad_fn: Node) -> str | None:
    """Why a hook on `grad_fn` would not see the module's own gradients, if it would not."""
    inputs, outputs = _tensors(args), _tensors(result)
    if outputs is None:
        return "the output is not a tensor or a tuple of tensors"
    if inputs is None:
        return "the input is not a tensor or a tuple of tensors"
    if {tensor.grad_fn for tensor in outputs} - {None} != {grad_fn}:
        return "the outputs do not all come from one operation"
    sources = {edge.node for tensor in inputs if (edge := gradient_edge(tensor))}
    if sources != {node for node, _ in grad_fn.next_functions} - {None}:
        return "the last operation is not fed by the module's inputs alone"
    return None


def _tensors(value: Any) -> tuple[Tensor, ...] | None:
    values = value if isinstance(value, tuple) else (value,)
    return values if all(isinstance(item, Tensor) for item in values) else None
