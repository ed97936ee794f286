"""Module: its parameters' gradients, and packing them."""

from __future__ import annotations

import typing
from typing import Any

import numpy as np

from conformance.clauses.module_trees import (
    clause,
    give_gradients,
    parameter,
    snapshot,
    with_extra_state,
)
from conformance.harness.kit import Kit
from conformance.numerics.checks import equal, holds, same, same_items, warns

FLOATS_IN_512_BYTES = 128


@clause("zero-grad", "zero_grad")
def zero_grad(kit: Kit) -> None:
    """zero_grad zeroes in place the gradients that exist, here and below, and returns None."""
    module = with_extra_state(kit)
    module.unused = parameter(kit, 1)
    give_gradients(module)
    before, gradient = snapshot(kit, module), module.w.grad
    same(module.zero_grad(), None)
    for zeroed in (gradient, module.w.grad):
        kit.expect(zeroed, [0, 0])
    kit.expect(module.child.v.grad, [0])
    same(module.unused.grad, None)
    equal(snapshot(kit, module), before)
    give_gradients(module)
    kit.expect(module.w.grad, [3, 3])


@clause("drop-grad", "zero_grad")
def drop_grad(kit: Kit) -> None:
    """With set_to_none, zero_grad sets every parameter's gradient to None."""
    module = with_extra_state(kit)
    give_gradients(module)
    module.zero_grad(set_to_none=True)
    same_items([module.w.grad, module.child.v.grad], [None, None])


@clause("requires-grad", "requires_grad_")
def requires_grad(kit: Kit) -> None:
    """requires_grad_ sets the flag on every parameter and no buffer, and returns the module. True
    is a RuntimeError for a parameter of integers."""
    module = with_extra_state(kit)
    for arguments, flag in [((False,), False), ((), True), ((False,), False), ((True,), True)]:
        same(module.requires_grad_(*arguments), module)
        equal({p.requires_grad for p in module.parameters()}, {flag})
        equal({buffer.requires_grad for buffer in module.buffers()}, {False})
    module.count = kit.nn.Parameter(kit.tensor([1], "int64"), requires_grad=False)
    same(module.requires_grad_(False).w.requires_grad, False)
    with kit.raises(RuntimeError):
        module.requires_grad_()


@clause("gradient-type", "_grad_t")
def gradient_type(kit: Kit) -> None:
    """_grad_t is the type of a hook's gradients: a tuple of tensors, or one tensor."""
    several, one = typing.get_args(kit.cls._grad_t)
    equal((typing.get_origin(several), typing.get_args(several)), (tuple, (kit.flow.Tensor, ...)))
    same(one, kit.flow.Tensor)


def packed(pieces: list[Any]) -> np.ndarray:
    return np.concatenate([np.pad(p, (0, -len(p) % FLOATS_IN_512_BYTES)) for p in pieces])


@clause("params-group", "make_contiguous_params_group")
def params_group(kit: Kit) -> None:
    """The trainable parameters are packed in order into one zero-padded flat tensor for each dtype,
    each at a multiple of 512 bytes, in cpg.grouped_parameters. They keep their identity and
    values, and become views of it. The method returns None."""
    module = with_extra_state(kit)
    module.long = parameter(kit, *range(FLOATS_IN_512_BYTES + 1))
    module.full = parameter(kit, *range(FLOATS_IN_512_BYTES))
    grouped = list(module.parameters())
    pieces = [kit.host(p) for p in grouped]
    module.frozen = kit.nn.Parameter(kit.tensor([9]), requires_grad=False)
    module.child.wide = kit.nn.Parameter(kit.tensor([7], "float64"))
    before, objects = snapshot(kit, module), list(module.parameters())

    same(module.cpg, None)
    same(module.make_contiguous_params_group(), None)
    same_items(module.parameters(), objects)
    equal(snapshot(kit, module), before)
    flat, wide = module.cpg.grouped_parameters
    kit.expect(flat, packed(pieces))
    kit.expect(wide, [7] + [0] * 63, "float64")
    kit.assign(flat, packed(pieces) * 2)
    for view, piece in zip(grouped, pieces, strict=True):
        kit.expect(view, piece * 2)


@clause("params-group-gradients", "make_contiguous_params_group")
def params_group_gradients(kit: Kit) -> None:
    """Packing replaces the gradients with zeroed views of cpg.grouped_parameters_grad, into which
    backward adds."""
    module = with_extra_state(kit)
    give_gradients(module)
    module.make_contiguous_params_group()
    kit.expect(module.w.grad, [0, 0])
    give_gradients(module)
    give_gradients(module)
    own = [np.zeros(2) for _ in kit.subject.parameters]
    kit.expect(module.cpg.grouped_parameters_grad[0], packed([*own, [6, 6], [4]]))


@clause("params-group-dropped", "apply", "_apply")
def params_group_dropped(kit: Kit) -> None:
    """After packing, apply and _apply give a UserWarning and reset cpg to None."""
    module = with_extra_state(kit)
    module.make_contiguous_params_group()
    holds(module.cpg is not None, "a group in cpg")
    with warns(1):
        getattr(module, kit.member)(lambda unchanged: unchanged)
    same(module.cpg, None)
