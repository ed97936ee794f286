"""What the declarations of the activations and of the plain functions cannot say."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np

from conformance.harness import runs
from conformance.harness.kit import Kit
from conformance.model.clause import FLOATS, Chapter
from conformance.model.spaces import Sample
from conformance.numerics.checks import equal, holds
from conformance.numerics.tolerances import Expected
from conformance.operators import SUBJECTS
from conformance.operators.activation_along_axis import AXES, along_axis
from conformance.operators.unary import STEPS
from conformance.sweeps.checks import Sweep
from spec_ref import UnsupportedOperator

ALL = [name for name, subject in SUBJECTS.items() if subject.profile == "activation"]
PLAIN = [name for name, subject in SUBJECTS.items() if subject.operator_name == "unary"]
ALONG_AN_AXIS = ("Softmax", "LogSoftmax", "GLU", "PReLU")
KEEPING_INTEGERS = ("abs", "floor", "ceil", "round")

ELEMENTWISE = [name for name in ALL if name not in ALONG_AN_AXIS]
OPTIONAL_DTYPES = ("float16", "bfloat16", "float64")

elementwise = Chapter("activation", ELEMENTWISE, vectors=False)
brief = Chapter("activation", [n for n in ELEMENTWISE if SUBJECTS[n].brief])
brief_plain = Chapter("unary", [n for n in PLAIN if SUBJECTS[n].brief])
steps = Chapter("unary", STEPS, vectors=False)
overwriting = Chapter("activation", [n for n in ALL if "inplace" in SUBJECTS[n].settings])
one_for_each_kernel = Chapter("activation", ["ReLU", "LeakyReLU"], vectors=False)
gated = Chapter("activation", ["Hardswish", "SiLU", "GELU", "QuickGELU", "Mish"], vectors=False)
promoting = Chapter("activation", ["Sigmoid", "Tanh"], vectors=False)
softmaxes = Chapter("softmax", ["Softmax", "LogSoftmax"], vectors=False)
relu = Chapter("relu", ["ReLU"], vectors=False)
prelu = Chapter("prelu", ["PReLU"], vectors=False)
plain = Chapter("unary", PLAIN, vectors=False)
erfinv = Chapter("erfinv", ["erfinv"], vectors=False)
plain_in_place = Chapter("unary", ["erfinv", "floor", "sin"], vectors=False)


@contextmanager
def _or_refused() -> Iterator[None]:
    try:
        yield
    except UnsupportedOperator:
        raise
    except (RuntimeError, IndexError, ValueError):
        pass


def _due(kit: Kit, options: dict[str, Any], x: np.ndarray) -> tuple[runs.Reference, Any]:
    reference = runs.Reference(kit, options)
    return reference, reference.call({}, [x], training=True)["y"]


@brief("other-dtypes", "forward", dtypes=OPTIONAL_DTYPES)
@brief_plain("other-dtypes", "forward", dtypes=OPTIONAL_DTYPES)
def other_dtypes(kit: Kit) -> None:
    """In each further dtype the function is right over its whole range: near 0, at its kinks, in
    its tails and at values that are not finite."""
    Sweep(kit, "", backward=False).specials()


@brief("other-dtypes-backward", "forward", dtypes=OPTIONAL_DTYPES)
def other_dtypes_backward(kit: Kit) -> None:
    """In each further dtype the gradient is right over the function's whole range."""
    Sweep(kit, "", backward=True).specials()


@steps("step-backward", "forward")
def step_backward(kit: Kit) -> None:
    """The gradient of sign, floor, ceil and round is 0, also at a step."""
    x = kit.input([-1.5, -1, 0, 0.25, 0.5], gradient=True)
    kit.backward(kit.run(kit.cls, x), kit.normal(5))
    kit.expect(x.grad, np.zeros(5))


@erfinv("slope-backward", "forward")
def erfinv_backward(kit: Kit) -> None:
    """The gradient is sqrt(pi) / 2 * exp(erfinv(x)^2), or else an exception is raised."""
    y = np.array([-1.25, 0, 0.5])
    x, due = kit.input(list(map(math.erf, y)), gradient=True), math.sqrt(math.pi) * np.exp(y**2)
    with _or_refused():
        kit.backward(kit.run(kit.cls, x), kit.array([2, 2, 2]))
        kit.expect(x.grad, Expected(due, 1e-5 * due))


@overwriting("in-place", "forward")
def in_place(kit: Kit) -> None:
    """With inplace=True the input is overwritten with the result."""
    x, options = kit.normal((2, 3, 5), spread=3), kit.typical_arguments()
    due, tensor = _due(kit, options, x)[1], kit.tensor(x)
    runs.expect(kit, "y", kit.make(**options, inplace=True)(tensor), due)
    runs.expect(kit, "x", tensor, due)


@one_for_each_kernel("in-place-part", "forward", dtypes=FLOATS)
def in_place_part(kit: Kit) -> None:
    """With inplace=True on one sample of a batch, each of its elements is changed once, and the
    other samples stay as they were."""
    options = kit.typical_arguments()
    # Samples that start on and off a vector's width, and one that threads would share.
    for length in (5, 64, 1003, 300_007):
        batch = kit.tensor(x := kit.normal((3, length), spread=3))
        kit.make(**options, inplace=True)(batch[1:2])
        runs.expect(kit, "x", batch[1:2], _due(kit, options, x[1:2])[1])
        kit.expect_values(kit.host(batch)[::2], x[::2])


@overwriting("in-place-backward", "forward")
def in_place_backward(kit: Kit) -> None:
    """With inplace=True the gradient is that of the values before they were overwritten."""
    (x, dy), options = kit.normal((2, 2, 3, 5), spread=3), kit.typical_arguments()
    leaf = kit.input(x, gradient=True)
    kit.backward(kit.run(kit.make(**options, inplace=True), leaf.clone()), dy)
    runs.expect(kit, "dx", leaf.grad, _due(kit, options, x)[0].gradients(dy)["dx"])


@elementwise("scalar-and-empty", "forward")
@plain("scalar-and-empty", "forward")
def scalar_and_empty(kit: Kit) -> None:
    """An input may have no axes, or no elements."""
    for x in (kit.array(0.75), kit.normal((2, 0, 3))):
        runs.check(kit, Sample(kit.typical_arguments(), {"x": x}))


@gated("minus-infinity", "forward")
def minus_infinity(kit: Kit) -> None:
    """At -inf the result is 0, or else NaN, since the formula multiplies an infinity by 0."""
    (y,) = kit.host(kit.run(kit.make(), kit.input([-np.inf])))
    holds(y == 0 or np.isnan(y), f"0 or NaN, and not {y}")


@promoting("integers", "forward")
def promoted(kit: Kit) -> None:
    """Integers give float32."""
    runs.check(kit, Sample({}, {"x": np.array([-2, 0, 3], np.int64)}))


@relu("integers", "forward")
def rectified_integers(kit: Kit) -> None:
    """Integers keep their dtype, and are exact."""
    x = kit.input(np.array([-2, 0, 2**60 + 1], np.int64))
    kit.expect(kit.run(kit.make(), x), np.array([0, 0, 2**60 + 1]), "int64")


@plain("integers", "forward")
def plain_integers(kit: Kit) -> None:
    """Integers keep their dtype and are exact in abs, floor, ceil and round. In the others they
    give float32. But floor, ceil, round and erfinv may refuse them."""
    values = [-2, 0, 2**60 + 1] if kit.class_name in KEEPING_INTEGERS else [0, 1, 3]
    may_refuse = kit.class_name in ("floor", "ceil", "round", "erfinv")
    with _or_refused() if may_refuse else nullcontext():
        runs.check(kit, Sample({}, {"x": np.array(values, np.int64)}))


@plain_in_place("in-place", "forward")
def plain_overwriting(kit: Kit) -> None:
    """A method whose name ends in an underscore overwrites its tensor, which may be a view."""
    x = kit.noise.uniform((2, 5), -0.9, 0.9)
    base = kit.tensor(x)
    getattr(base[1], f"{kit.class_name}_")()
    kit.expect(base[0], x[0])
    runs.expect(kit, "x", base[1], _due(kit, {}, x[1])[1])


@softmaxes("any-axis", "forward")
def any_axis(kit: Kit) -> None:
    """dim may be any axis, counted from either end. Without it, the axis is 0 for 1 or 3 axes,
    and else 1."""
    for axis in AXES:
        point = {"axis": axis, "batch": 3, "length": 4, "inner": 5}
        runs.check(kit, along_axis(point, kit.noise))


@softmaxes("empty", "forward")
def softmax_of_nothing(kit: Kit) -> None:
    """A batch of no rows gives one of no rows."""
    runs.check(kit, Sample({"dim": 1}, {"x": kit.normal((0, 3))}))


@softmaxes("scalar", "forward")
def softmax_of_a_scalar(kit: Kit) -> None:
    """A 0-d input is a row of one element, or else raises an exception."""
    with _or_refused():
        runs.check(kit, Sample({"dim": 0}, {"x": kit.array(3)}))


@prelu("vector-backward", "forward")
def prelu_of_a_vector(kit: Kit) -> None:
    """An input without a channel axis has its gradients, or else raises an exception."""
    with _or_refused():
        runs.check(kit, Sample({}, {"x": kit.array([-2, 3])}), dy=kit.array([1, 2]))


@prelu("initial-state", "__init__")
def initial_slopes(kit: Kit) -> None:
    """The state is one parameter, weight, with num_parameters entries that equal init."""
    kit.expect(kit.make().weight, [0.25])
    module = kit.make(3, -0.5)
    kit.expect(module.weight, [-0.5] * 3)
    equal((list(module.state_dict()), module.weight.requires_grad), (["weight"], True))
