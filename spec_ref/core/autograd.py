"""The autograd graph and its backward pass. It knows no operator and no tensor class."""

from __future__ import annotations

import heapq
import itertools
from collections import Counter, OrderedDict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import _GeneratorContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeAlias, TypeVar

from spec_ref.core import hooks
from spec_ref.core.placement import Layout
from spec_ref.core.values import Values


class Gradient(Protocol):
    """What the backward pass and the nodes' rules use of a gradient. Hooks see it as a tensor."""

    _values: Values
    _is_spare: bool

    @property
    def shape(self) -> tuple[int, ...]: ...

    def _require_layout(self, member: str) -> Layout: ...

    def __add__(self, other: Any) -> Gradient: ...


Gradients: TypeAlias = tuple[Gradient | None, ...]
F = TypeVar("F", bound=Callable[..., Any])

_recording = ContextVar("recording", default=True)


def is_grad_enabled() -> bool:
    """Whether this thread records operations for a backward pass."""
    return _recording.get()


@contextmanager
def _grad_mode(is_enabled: bool) -> Iterator[None]:
    token = _recording.set(is_enabled)
    try:
        yield
    finally:
        _recording.reset(token)


def no_grad() -> _GeneratorContextManager[None]:
    """Record nothing inside this ``with`` block or decorated function."""
    return _grad_mode(False)


def enable_grad() -> _GeneratorContextManager[None]:
    """Record inside this ``with`` block or decorated function, even within `no_grad`."""
    return _grad_mode(True)


def inference_mode(mode: bool = True) -> _GeneratorContextManager[None]:
    """As `no_grad`, or as `enable_grad` if `mode` is false."""
    return _grad_mode(not mode)


class set_grad_enabled:
    """Turn recording on or off: from now on, or for a ``with`` block or a decorated function."""

    def __init__(self, is_train: bool = True) -> None:
        self._wanted, self._before = bool(is_train), is_grad_enabled()
        _recording.set(self._wanted)

    def __enter__(self) -> None:
        _recording.set(self._wanted)

    def __exit__(self, *exception: object) -> None:
        _recording.set(self._before)

    def __call__(self, function: F) -> F:
        _recording.set(self._before)
        return _grad_mode(self._wanted)(function)


class Edge(NamedTuple):
    """Where a gradient goes: to one output of a node."""

    node: Node
    output: int


class Node:
    """One recorded operation, which turns its outputs' gradients into its inputs'."""

    _clock = itertools.count()

    def __init__(
        self,
        name: str,
        rule: Callable[[Gradients], Gradients],
        edges: Sequence[Edge | None] = (),
        outputs: int = 1,
        allocates: bool = False,
        is_reusable: bool = False,
        rearranges: bool = False,
        runs_last: bool = False,
    ) -> None:
        self._allocates, self._rearranges = allocates, rearranges
        self._name = name
        self._rule: Callable[[Gradients], Gradients] | None = rule
        self._edges = tuple(edges)
        # A node without edges belongs to a leaf, and serves every graph that uses the leaf.
        self._is_reusable = is_reusable or not edges
        self._outputs = outputs
        self._time = -next(Node._clock) - 1 if runs_last else next(Node._clock)
        self._hooks: hooks.Hooks = OrderedDict()

    def name(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"<{self._name}>"

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return tuple((None, 0) if edge is None else tuple(edge) for edge in self._edges)  # type: ignore[misc]

    def register_hook(self, hook: hooks.Hook) -> hooks.RemovableHandle:
        """Call ``hook(grad_inputs, grad_outputs)`` after this node; it may return new inputs'."""
        return hooks.register(self._hooks, hook)

    def _run(self, grad_outputs: Gradients, retain_graph: bool) -> Gradients:
        if all(gradient is None for gradient in grad_outputs):
            return (None,) * len(self._edges)
        assert self._rule is not None
        grad_inputs = self._rule(grad_outputs)
        for hook in list(self._hooks.values()):
            grad_inputs = replaced(grad_inputs, hook(grad_inputs, grad_outputs))
        if not (retain_graph or self._is_reusable):
            self._rule = None
        return grad_inputs


def replaced(gradients: Gradients, answer: object) -> Gradients:
    """The gradients after a hook has given `answer`."""
    if answer is None:
        return gradients
    if not isinstance(answer, (tuple, list)) or len(answer) != len(gradients):
        got = f"{len(answer)}" if isinstance(answer, (tuple, list)) else type(answer).__name__
        raise RuntimeError(
            f"a backward hook must return None or a tuple of {len(gradients)} gradients, got {got}"
        )
    for old, new in zip(gradients, answer, strict=True):
        if old is not None and new is not None and getattr(new, "shape", None) != old.shape:
            raise RuntimeError(
                f"a backward hook replaced a gradient of {old.shape} "
                f"with {getattr(new, 'shape', type(new).__name__)}"
            )
    return tuple(answer)


def run_backward(
    root: Edge, gradient: Gradient, retain_graph: bool, wanted: Collection[Edge] = ()
) -> dict[Edge, Gradient]:
    """Run each node once all of its users have run; of those ready, the latest first.

    If any edges are `wanted`, run only the nodes that lead to them, and return their gradients.
    """
    users = _count_users(root.node)
    running = _leading_to(wanted, users) if wanted else users
    for node in running:
        if node._rule is None:
            raise RuntimeError(
                f"{node.name()} has been through a backward pass already; "
                "give the earlier one retain_graph=True"
            )
    pending: dict[Edge, Gradient] = {root: gradient}
    found: dict[Edge, Gradient] = {}
    ready = [(-root.node._time, root.node)]
    with no_grad():
        while ready:
            _, node = heapq.heappop(ready)
            if wanted:
                found |= {e: pending[e] for e in wanted if e.node is node and e in pending}
            incoming = tuple(pending.pop(Edge(node, i), None) for i in range(node._outputs))
            if node not in running:
                incoming = ()
            for edge, outgoing in zip(node._edges, node._run(incoming, retain_graph), strict=True):
                if edge is None:
                    continue
                if outgoing is not None:
                    if _is_spare(outgoing, node, incoming, edge.node):
                        outgoing._is_spare = True
                    pending[edge] = pending[edge] + outgoing if edge in pending else outgoing
                users[edge.node] -= 1
                if users[edge.node] == 0:
                    heapq.heappush(ready, (-edge.node._time, edge.node))
    return found


def _is_spare(gradient: Gradient, node: Node, incoming: Gradients, taker: Node) -> bool:
    """Whether nobody else has its memory, so that the leaf it is bound for need not copy it."""
    if node._hooks or taker._hooks or (taker._edges and not taker._rearranges):
        return False
    if node._rearranges:
        source = incoming[0]
        return source is not None and source._is_spare and gradient._values.is_contiguous
    return node._allocates


def _count_users(root: Node) -> Counter[Node]:
    users = Counter({root: 0})
    unvisited = [root]
    while unvisited:
        for edge in filter(None, unvisited.pop()._edges):
            users[edge.node] += 1
            if users[edge.node] == 1:
                unvisited.append(edge.node)
    return users


def _leading_to(wanted: Collection[Edge], nodes: Collection[Node]) -> Collection[Node]:
    goals, leading = set(wanted), set()
    for node in sorted(nodes, key=lambda node: node._time):
        if any(edge in goals or edge.node in leading for edge in filter(None, node._edges)):
            leading.add(node)
    return leading
