"""Parameter. The clauses about Module say how a module holds one."""

from __future__ import annotations

from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.numerics.checks import equal, holds

clause = Chapter("parameter", ["Parameter"], vectors=False)


@clause("leaf", "__init__")
def leaf(kit: Kit) -> None:
    """It is a tensor with the memory of its data and none of its history. It requires a gradient,
    unless it is told not to. A result that comes of it is a plain tensor."""
    data = kit.tensor([1, 2]).requires_grad_() * 2
    parameter, frozen = kit.cls(data), kit.cls(data, requires_grad=False)
    holds(isinstance(parameter, kit.flow.Tensor), "a tensor")
    equal((parameter.requires_grad, parameter.is_leaf, frozen.requires_grad), (True, True, False))
    holds(not isinstance(parameter * 3, kit.cls), "a product that is no Parameter")
    kit.assign(data, [5, 6])
    kit.expect(parameter, [5, 6])


@clause("leaf-backward", "__init__")
def leaf_backward(kit: Kit) -> None:
    """A backward pass ends at it, and adds into its grad."""
    source = kit.tensor([1, 2]).requires_grad_()
    parameter = kit.cls(source * 2)
    for _ in range(2):
        kit.backward(parameter * 3, kit.array([1, -1]))
    kit.expect(parameter.grad, [6, -6])
    equal(source.grad, None)
