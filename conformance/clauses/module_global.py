"""Module: to_global and to_local, in one process."""

from __future__ import annotations

from typing import Any

from conformance.clauses.module_trees import (
    clause,
    give_gradients,
    one_rank,
    snapshot,
    tensors,
    with_extra_state,
)
from conformance.harness.kit import Kit
from conformance.model.clause import params
from conformance.numerics.checks import equal, holds, same


def global_kinds(module: Any) -> set[bool]:
    return {tensor.is_global for tensor in tensors(module).values()}


def splittable(kit: Kit) -> Any:
    """A module with extra state, but without a 0-d tensor."""
    module = with_extra_state(kit)
    if hasattr(module, "num_batches_tracked"):
        module.num_batches_tracked = None
    return module


@clause(
    "to-global", "to_global", cases={"broadcast": params(split=False), "split": params(split=True)}
)
def to_global(kit: Kit, split: bool) -> None:
    """to_global gives every parameter and buffer the placement and sbp, and returns the module.
    Local parameters are replaced by new ones with the same values, ties and requires_grad."""
    module, placement = (splittable if split else with_extra_state)(kit), one_rank(kit)
    sbp = kit.flow.sbp.split(0) if split else kit.flow.sbp.broadcast
    module.child.tied, module.loose = module.w, kit.tensor([9])
    module.child.v.requires_grad = False
    before, old = snapshot(kit, module), module.w
    same(module.to_global(placement=placement, sbp=sbp), module)
    for name, tensor in tensors(module).items():
        equal((tensor.is_global, tensor.placement, tuple(tensor.sbp)), (True, placement, (sbp,)))
        equal(kit.host(tensor.to_local()).tolist(), before[name])
    holds(module.w is not old and isinstance(module.w, kit.nn.Parameter), "a new Parameter")
    same(module.child.tied, module.w)
    equal((module.w.requires_grad, module.child.v.requires_grad), (True, False))
    same(module.loose.is_global, False)


@clause("to-global-again", "to_global")
def to_global_again(kit: Kit) -> None:
    """On a global module, to_global keeps the parameter objects and any omitted argument."""
    module, split = splittable(kit), kit.flow.sbp.split(0)
    w = module.to_global(one_rank(kit), kit.flow.sbp.broadcast).w
    module.to_global(sbp=split)
    same(module.w, w)
    equal(
        (w.placement, tuple(w.sbp), tuple(module.child.c.sbp)), (one_rank(kit), (split,), (split,))
    )


@clause("to-global-refuses", "to_global")
def to_global_refuses(kit: Kit) -> None:
    """Local state needs both a placement and an sbp, or it is a RuntimeError."""
    for arguments in ({}, {"placement": one_rank(kit)}, {"sbp": kit.flow.sbp.broadcast}):
        module = with_extra_state(kit)
        with kit.raises(RuntimeError):
            module.to_global(**arguments)
        equal(global_kinds(module), {False})


@clause("to-global-needs-argument", "to_global")
def to_global_needs_argument(kit: Kit) -> None:
    """Global state needs a placement or an sbp, or it is a RuntimeError."""
    module = with_extra_state(kit).to_global(one_rank(kit), kit.flow.sbp.broadcast)
    with kit.raises(RuntimeError):
        module.to_global()


@clause("to-global-split-scalar", "to_global")
def to_global_split_scalar(kit: Kit) -> None:
    """Splitting a module that holds a 0-d tensor is a RuntimeError."""
    module = with_extra_state(kit)
    module.register_buffer("scalar", kit.tensor(1.0))
    with kit.raises(RuntimeError):
        module.to_global(one_rank(kit), kit.flow.sbp.split(0))


@clause("to-local", "to_local")
def to_local(kit: Kit) -> None:
    """to_local undoes to_global, with new parameter objects, and returns the module. On local
    state it is a RuntimeError."""
    module = with_extra_state(kit)
    module.child.tied = module.w
    before = snapshot(kit, module)
    old = module.to_global(one_rank(kit), kit.flow.sbp.broadcast).w
    same(module.to_local(), module)
    equal((global_kinds(module), snapshot(kit, module)), ({False}, before))
    holds(module.w is not old and isinstance(module.w, kit.nn.Parameter), "a new Parameter")
    same(module.child.tied, module.w)
    same(module.w.requires_grad, True)
    kit.on_device(module.w)
    with kit.raises(RuntimeError):
        module.to_local()


@clause("global-gradients", "to_global", "to_local")
def global_gradients(kit: Kit) -> None:
    """A parameter's gradient is carried over, in the new layout."""
    module = with_extra_state(kit)
    give_gradients(module)
    module.to_global(one_rank(kit), kit.flow.sbp.broadcast)
    holds(module.w.grad is not None and module.w.grad.is_global, "a global gradient")
    gradient = module.to_local().w.grad if kit.member == "to_local" else module.w.grad.to_local()
    kit.expect(gradient, [3, 3])
