"""Gradients of several tensors at once, and gradients that are returned rather than stored."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from spec_ref.core.autograd import (
    Edge,
    Node,
    enable_grad,
    inference_mode,
    is_grad_enabled,
    no_grad,
    run_backward,
    set_grad_enabled,
)
from spec_ref.core.tape import gradient_edge
from spec_ref.core.tensor import Tensor, require_tensor

__all__ = [
    "backward",
    "enable_grad",
    "grad",
    "inference_mode",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
]

Tensors = Tensor | Sequence[Tensor]
Seeds = Tensor | Sequence[Tensor | None] | None


def backward(
    tensors: Tensors,
    grad_tensors: Seeds = None,
    retain_graph: bool = False,
    create_graph: bool = False,
) -> None:
    """`Tensor.backward` of several tensors, in one pass."""
    run_backward(*_root(tensors, grad_tensors, create_graph), retain_graph)


def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: Seeds = None,
    retain_graph: bool = False,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Tensor | None, ...]:
    """The gradient of the outputs with respect to each input. No leaf's ``grad`` changes.

    An input on which no output depends is an error, or gives None with `allow_unused`.
    """
    edges = [gradient_edge(require_tensor(x, "each input")) for x in _listed(inputs)]
    wanted = [edge for edge in edges if edge is not None]
    if not edges or len(wanted) < len(edges):
        raise RuntimeError("grad needs inputs, each of which requires a gradient")
    found: Any = run_backward(*_root(outputs, grad_outputs, create_graph), retain_graph, wanted)
    for place, edge in enumerate(wanted):
        if edge not in found and not allow_unused:
            raise RuntimeError(f"no output depends on input {place}; allow_unused=True gives None")
    return tuple(found[edge].detach().clone() if edge in found else None for edge in wanted)


def _listed(tensors: Any) -> list[Any]:
    return [tensors] if isinstance(tensors, Tensor) else list(tensors)


def _root(outputs: Tensors, seeds: Seeds, create_graph: bool) -> tuple[Edge, Tensor]:
    """A node that hands each output its gradient, and a gradient that sets it going."""
    if create_graph:
        raise NotImplementedError("create_graph: gradients of gradients are not specified")
    tensors = [require_tensor(y, "each output") for y in _listed(outputs)]
    given = [None] * len(tensors) if seeds is None else _listed(seeds)
    if not tensors or len(given) != len(tensors):
        raise RuntimeError(f"got {len(tensors)} outputs and {len(given)} gradients")
    edges, gradients = zip(*map(Tensor._seeded, tensors, given), strict=True)
    return Edge(Node("outputs", lambda _: gradients, edges), 0), gradients[0]
