"""Module: backward hooks. Most use a subclass whose forward has a gradient that is easy to know."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.clauses.module_trees import clause, listed, noting, parameter, trainable
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.numerics.checks import equal, holds, same, warns

differentiable = Chapter("module", ("InstanceNorm2d", "upsample"))


def watching(kit: Kit, log: list[Any], answer: Callable[..., Any] | None = None) -> Any:
    """A hook that notes its two lists of gradients."""

    def hook(module: Any, grad_input: Any, grad_output: Any) -> Any:
        log.append((listed(kit, grad_input), listed(kit, grad_output)))
        return answer and answer(*grad_input)

    return hook


def inner(kit: Kit, *values: float) -> tuple[Any, Any]:
    """A leaf, and an equal tensor that is not one."""
    leaf = trainable(kit, *values)
    return leaf, leaf * 1


@clause("full-hook", "register_full_backward_hook")
def full_hook(kit: Kit) -> None:
    """A full hook gets the module and the gradients of its positional arguments and outputs, once
    for each call and backward pass. Keyword arguments and parameters have no entry."""
    log: list[Any] = []
    owners: list[Any] = []
    module = kit.module(forward=lambda self, x, y, key: (x * 3 * self.w, x + y * key))
    module.w = parameter(kit, 5)
    module.register_full_backward_hook(watching(kit, log))
    module.register_full_backward_hook(noting(owners))
    first, second = module(inner(kit, 1)[1], inner(kit, 2)[1], key=inner(kit, 7)[1])
    equal(log, [])
    loss = (first * 2 + second * 10).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    equal(log, [([[40], [70]], [[2], [10]])] * 2)
    same(owners[0][0], module)


@differentiable("full-hook-on-operator", "register_full_backward_hook")
def full_hook_on_operator(kit: Kit) -> None:
    """On a layer with a gradient of its own, a full hook sees the gradients that backward uses."""
    log: list[Any] = []
    module, x = kit.module(), kit.input(kit.normal((2, 2, 3, 4)), gradient=True)
    module.register_full_backward_hook(watching(kit, log))
    y = kit.run(module, x * 1)
    dy = kit.normal(tuple(y.shape))
    kit.backward(y, dy)
    equal(log, [(listed(kit, [x.grad]), [dy.tolist()])])
    holds(np.any(log[0][0]), "a gradient that is not zero")


@clause("full-hook-replaces", "register_full_backward_hook")
def full_hook_replaces(kit: Kit) -> None:
    """Full hooks run in registration order, and later modules' first. A returned tuple replaces
    grad_input, but not the gradients of the module's parameters. One of the wrong length is a
    RuntimeError from backward."""
    log: list[Any] = []
    early, late = (kit.module(forward=lambda self, x: x * self.w) for _ in range(2))
    early.w, late.w = parameter(kit, 2), parameter(kit, 3)
    early.register_full_backward_hook(watching(kit, log))
    late.register_full_backward_hook(watching(kit, log, lambda gradient: (gradient * 10,)))
    late.register_full_backward_hook(watching(kit, log))
    leaf, x = inner(kit, 1)
    late(early(x)).sum().backward()
    equal(log, [([[3]], [[1]]), ([[30]], [[1]]), ([[60]], [[30]])])
    equal(listed(kit, [leaf.grad, early.w.grad, late.w.grad]), [[60], [30], [2]])

    late.register_full_backward_hook(lambda module, grad_input, grad_output: (*grad_input, None))
    loss = late(inner(kit, 1)[1]).sum()
    with kit.raises(RuntimeError):
        loss.backward()


@clause("full-hook-constant-inputs", "register_full_backward_hook")
def full_hook_constant_inputs(kit: Kit) -> None:
    """If no input needs a gradient, a full hook gets None for each, and returning a tensor is a
    RuntimeError."""
    log: list[Any] = []
    module = kit.module(forward=lambda self, x: x * self.w)
    module.w = parameter(kit, 2)
    module.register_full_backward_hook(watching(kit, log))
    module(kit.tensor([3])).sum().backward()
    equal(log, [([None], [[1]])])
    module.register_full_backward_hook(lambda module, grad_input, grad_output: tuple(grad_output))
    loss = module(kit.tensor([3])).sum()
    with kit.raises(RuntimeError):
        loss.backward()


@clause("full-hook-other-outputs", "register_full_backward_hook")
def full_hook_other_outputs(kit: Kit) -> None:
    """A full hook never runs for an output that is a list or a dict, and gradients still flow."""
    log: list[Any] = []
    for wrap in (lambda y: [y], lambda y: {0: y}):
        module = kit.module(forward=lambda self, x, wrap: wrap(x * 2))
        module.register_full_backward_hook(noting(log))
        leaf, x = inner(kit, 1)
        module(x, wrap=wrap)[0].sum().backward()
        kit.expect(leaf.grad, [2])
    equal(log, [])


@clause("full-hook-non-tensor", "register_full_backward_hook")
def full_hook_non_tensor(kit: Kit) -> None:
    """An argument or output that is not a tensor has None as its gradient in a full hook."""
    log: list[Any] = []
    module = kit.module(forward=lambda self, x, factor: (x * factor, "text"))
    module.register_full_backward_hook(watching(kit, log))
    y, text = module(inner(kit, 1)[1], 3)
    y.sum().backward()
    equal((log, text), ([([[3], None], [[1], None])], "text"))


@clause("full-hook-leaf", "register_full_backward_hook")
def full_hook_leaf(kit: Kit) -> None:
    """A leaf that is passed to a module with a full hook stays a leaf, and gets its gradient."""
    module, x = kit.module(forward=lambda self, x: x * 3), trainable(kit, 1)
    module.register_full_backward_hook(noting([]))
    module(x).sum().backward()
    same(x.is_leaf, True)
    kit.expect(x.grad, [3])


@clause("full-hook-in-place", "register_full_backward_hook")
def full_hook_in_place(kit: Kit) -> None:
    """With a full hook, changing the module's input or output in place is a RuntimeError."""
    module = kit.module(forward=lambda self, x, change: x.mul_(2) if change else x * 2)
    module.register_full_backward_hook(noting([]))
    with kit.raises(RuntimeError):
        module(inner(kit, 1)[1], change=True)
    y = module(inner(kit, 1)[1], change=False)
    with kit.raises(RuntimeError):
        y.mul_(2)


@clause("last-operation-hook", "register_backward_hook")
def last_operation_hook(kit: Kit) -> None:
    """A non-full hook sees the gradients of the last operation behind the first output tensor, and
    a returned tuple replaces them. Without a gradient in the output it does nothing."""
    for wrap in (lambda y: y, lambda y: [y, y * 2], lambda y: {"text": "", 0: y}):
        log: list[Any] = []
        module = kit.module(forward=lambda self, x, wrap: wrap(x * 3 * self.w))
        module.w = parameter(kit, 5)
        module.register_backward_hook(watching(kit, log, lambda dx, dw: (dx * 2, dw)))
        leaf, x = inner(kit, 1)
        module(x, wrap=wrap)[0].sum().backward()
        equal(log, [([[5], [3]], [[1]])])
        kit.expect(leaf.grad, [30])
    with kit.flow.no_grad():
        kit.expect(module(kit.tensor([1]), wrap=lambda y: y), [15])


@clause("last-operation-hook-on-tuple", "register_backward_hook")
def last_operation_hook_on_tuple(kit: Kit) -> None:
    """A non-full hook runs on a module that returns a tuple. It gives no warning where the
    module is one operation on its inputs."""
    log: list[Any] = []
    module = kit.module(forward=lambda self, x, y: (x * y,))
    module.register_backward_hook(watching(kit, log))
    with warns(0):
        (product,) = module(inner(kit, 2)[1], inner(kit, 3)[1])
    product.sum().backward()
    equal(log, [([[3], [2]], [[1]])])


@clause("one-kind-of-hook", "register_backward_hook", "register_full_backward_hook")
def one_kind_of_hook(kit: Kit) -> None:
    """Using both kinds of backward hook on a module is a RuntimeError, even after the first was
    removed."""
    module = kit.module()
    (other,) = {"register_backward_hook", "register_full_backward_hook"} - {kit.member}
    getattr(module, other)(noting([])).remove()
    with kit.raises(RuntimeError):
        getattr(module, kit.member)(noting([]))


@clause("list-backward-hooks", "_get_backward_hooks")
def list_backward_hooks(kit: Kit) -> None:
    """_get_backward_hooks gives two lists in registration order: full hooks, and the others."""
    full, other, hooks = kit.module(), kit.module(), [noting([]), noting([])]
    equal(tuple(full._get_backward_hooks()), ([], []))
    for hook in hooks:
        full.register_full_backward_hook(hook)
        other.register_backward_hook(hook)
    equal(tuple(full._get_backward_hooks()), (hooks, []))
    equal(tuple(other._get_backward_hooks()), ([], hooks))


@clause("hook-warning", "_maybe_warn_non_full_backward_hook")
def hook_warning(kit: Kit) -> None:
    """The method gives one UserWarning if the arguments or result are not tensors, or if the node
    does not lead straight from the arguments to all of the result. A call with a non-full hook
    uses it."""
    module = kit.module(forward=lambda self, x: x * 2 * 3)
    x = inner(kit, 1)[1]
    y = x * 2
    z = y * 3
    for args, result, node in [
        ((x,), [y], y.grad_fn),
        ((x, 1), y, y.grad_fn),
        ((x,), (y, z), y.grad_fn),
        ((x,), y, z.grad_fn),
        ((x,), z, z.grad_fn),
    ]:
        with warns(1):
            same(module._maybe_warn_non_full_backward_hook(args, result, node), None)
    module.register_backward_hook(noting([]))
    with warns(1):
        module(x)


@clause("hook-no-warning", "_maybe_warn_non_full_backward_hook")
def hook_no_warning(kit: Kit) -> None:
    """The method is silent, and returns None, for one operation on an input that is no leaf."""
    x = inner(kit, 1)[1]
    y = x * 2
    with warns(0):
        same(kit.module()._maybe_warn_non_full_backward_hook((x,), y, y.grad_fn), None)
