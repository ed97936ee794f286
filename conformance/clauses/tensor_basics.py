"""Autograd's controls, and Tensor's conversions and descriptions."""

from __future__ import annotations

from typing import Any

from conformance.harness.kit import Kit
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import equal, same

modes = Chapter("autograd", ["enable_grad"], vectors=False)
gradients = Chapter("autograd", ["grad"], vectors=False)
types = Chapter("tensor-type", ["type"], vectors=False)
makers = Chapter("tensor-type", ["new_zeros"], vectors=False)

MODES = {
    "no_grad": params(name="no_grad", arguments=(), records=False),
    "enable_grad": params(name="enable_grad", arguments=(), records=True),
    "inference_mode": params(name="inference_mode", arguments=(), records=False),
    "set-off": params(name="set_grad_enabled", arguments=(False,), records=False),
    "set-on": params(name="set_grad_enabled", arguments=(True,), records=True),
}


@modes("modes", "forward", cases=MODES)
def grad_modes(kit: Kit, name: str, arguments: tuple[bool, ...], records: bool) -> None:
    """no_grad, inference_mode, enable_grad and set_grad_enabled turn recording off or on for a
    with block or a decorated function. Afterwards it is as before, even after an exception."""
    flow, x = kit.flow, kit.input([1, 2], gradient=True)
    mode = getattr(flow, name)

    def state() -> tuple[bool, bool]:
        return flow.is_grad_enabled(), (x + x).requires_grad

    def fail() -> None:
        raise KeyError

    with flow.no_grad() if records else flow.enable_grad():
        with mode(*arguments):
            equal(state(), (records, records))
        decorated = mode(*arguments)(state)
        equal(state(), (not records, not records))
        equal([decorated(), decorated()], [(records, records)] * 2)
        with kit.raises(KeyError):
            mode(*arguments)(fail)()
        equal(state(), (not records, not records))


@modes("switch", "forward")
def switch(kit: Kit) -> None:
    """As a plain call, set_grad_enabled holds until the next."""
    x = kit.input([1, 2], gradient=True)
    try:
        kit.flow.set_grad_enabled(False)
        same((x + x).requires_grad, False)
    finally:
        kit.flow.set_grad_enabled(True)
    same((x + x).requires_grad, True)


def _graph(kit: Kit) -> tuple[Any, Any, Any, Any]:
    a, b = kit.input([1, 2], gradient=True), kit.input([3, 5], gradient=True)
    product = a * b
    return a, b, product, product * product


@gradients("returned-backward", "forward")
def returned(kit: Kit) -> None:
    """autograd.grad returns the gradients of its inputs, leaves or not, and fills no grad. The
    gradients from several outputs are added."""
    a, b, product, square = _graph(kit)
    seeds = [kit.tensor([1, 2]), kit.tensor([4, 0])]
    da, dproduct = kit.flow.autograd.grad([square, a * 2], [a, product], seeds)
    kit.expect(dproduct, [6, 40])
    kit.expect(da, [26, 200])
    equal([a.grad is None, b.grad is None], [True, True])


@gradients("several-backward", "forward")
def several(kit: Kit) -> None:
    """autograd.backward adds the gradients from several outputs into the leaves' grad."""
    a, _, product, square = _graph(kit)
    kit.flow.autograd.backward([square, product], [kit.tensor([1, 1]), kit.tensor([1, 2])])
    kit.expect(a.grad, [21, 110])


@gradients("retained-backward", "forward")
def retained(kit: Kit) -> None:
    """After retain_grad, a tensor that is not a leaf has its grad filled as a leaf has."""
    a, _, product, square = _graph(kit)
    product.retain_grad()
    square.sum().backward()
    kit.expect(product.grad, [6, 20])
    kit.expect(a.grad, [18, 100])


CONVERSIONS = {
    "int": params(method="int", dtype="int32", due=[-1, 0, 0, 2]),
    "long": params(method="long", dtype="int64", due=[-1, 0, 0, 2]),
    "bool": params(method="bool", dtype="bool", due=[True, False, True, True]),
}


@types("conversion", "forward", cases=CONVERSIONS)
def conversion(kit: Kit, method: str, dtype: str, due: list[Any]) -> None:
    """int, long, bool, type and type_as convert the dtype, and keep the device. Fractions are cut
    off towards 0, and all but 0 is true. The result needs no gradient."""
    x = kit.input([-1.75, 0, 0.5, 2.5], gradient=True)
    target = kit.tensor([1], dtype)
    for result in (getattr(x, method)(), x.type(target.dtype), x.type_as(target)):
        kit.expect(result, due, dtype)
        same(result.requires_grad, False)


@types("description", "forward")
def description(kit: Kit) -> None:
    """size, numel, nelement, ndimension, element_size, is_cuda, is_tensor and is_floating_point
    describe a tensor. A shape can be sliced, joined to a tuple and given as another's."""
    flow, x = kit.flow, kit.input(kit.normal((2, 3, 4)))
    equal((x.size(0), x.size(-1), x.size(1), tuple(x.size())), (2, 4, 3, (2, 3, 4)))
    equal((flow.numel(x), x.nelement(), x.ndimension(), x.element_size()), (24, 24, 3, 4))
    equal((flow.is_tensor(x), flow.is_tensor([1]), flow.is_floating_point(x)), (True, False, True))
    same(x.is_cuda, x.device.type == "cuda")
    equal((x.shape[1:] + (2,)).numel(), 24)  # noqa: RUF005
    equal(tuple(x.view(x.size()[:-1] + (2, 2)).shape), (2, 3, 2, 2))  # noqa: RUF005


@makers("new-tensors", "forward")
def new_tensors(kit: Kit) -> None:
    """new_zeros, new_ones, new_full, new_tensor and new_empty make a tensor on the same device, in
    the same dtype unless given another. It needs a gradient only if asked to."""
    x, whole = kit.input([1.5], gradient=True), kit.tensor([1], "int32")
    kit.expect(x.new_zeros((2, 1)), [[0], [0]])
    kit.expect(whole.new_ones((2,)), [1, 1], "int32")
    kit.expect(x.new_ones((1,), dtype=kit.flow.int64), [1], "int64")
    kit.expect(x.new_full((2,), 2.5), [2.5, 2.5])
    kit.expect(x.new_tensor([3, 4]), [3, 4])
    empty = whole.new_empty((3, 2))
    kit.on_device(empty)
    equal((tuple(empty.shape), empty.dtype), ((3, 2), whole.dtype))
    made = x.new_zeros((1,)), x.new_zeros((1,), requires_grad=True)
    equal([tensor.requires_grad for tensor in made], [False, True])
