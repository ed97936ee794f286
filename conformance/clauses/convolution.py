"""What the declarations of convolutions, Unfold and Fold cannot say."""

from __future__ import annotations

import math
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from conformance.harness import runs
from conformance.harness.kit import Kit
from conformance.model.clause import FLOAT32, FLOATS, Chapter, params
from conformance.model.spaces import Sample
from conformance.numerics.checks import equal, holds, same_items
from spec_ref import UnsupportedOperator

CONVOLUTIONS = ["Conv1d", "Conv2d", "Conv3d"]
TRANSPOSES = ["ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]

convolution = Chapter("conv", CONVOLUTIONS, vectors=False)
with_filters = Chapter("conv", CONVOLUTIONS + TRANSPOSES, vectors=False)
in_a_plane = Chapter("conv", ["Conv2d", "ConvTranspose2d"], vectors=False)
any_class = Chapter("conv", [*CONVOLUTIONS, *TRANSPOSES, "Unfold", "Fold"], vectors=False)
plain = Chapter("conv", ["Conv2d"], vectors=False)
folding = Chapter("conv", ["Unfold", "Fold"], vectors=False)

DIRECTIONS = {"forward": params(backward=False), "backward": params(backward=True)}


def _rank(kit: Kit) -> int:
    return int(kit.class_name[-2])


def _sample(kit: Kit, **changes: Any) -> Sample:
    """The usual one of the class's space."""
    space = kit.subject.space
    assert space is not None
    return space.build(space.usual("") | changes, kit.noise)


def _check(kit: Kit, sample: Sample, backward: bool, **dy: Any) -> None:
    gradient: dict[str, Any] = {"dy": dy or {"seed": 0}, "judges_forward": False}
    runs.check(kit, sample, **gradient if backward else {})


@with_filters("initial-state", "__init__", "reset_parameters")
def initial_state(kit: Kit) -> None:
    """The weight is (out_channels, in_channels / groups, *kernel_size); a transpose's has the two
    counts exchanged. It and the bias are drawn uniformly within 1 / sqrt(n), where n is the size of
    weight[0]. reset_parameters draws them in place."""
    taps = (1, 2, 3)[-_rank(kit) :]
    module = kit.make(8, 512, taps, groups=2)
    parameters = list(module.parameters())
    if kit.member == "reset_parameters":
        for parameter in parameters:
            kit.assign(parameter, np.zeros(tuple(parameter.shape), np.float32))
        module.reset_parameters()
        same_items(module.parameters(), parameters)
    shape = (8, 256, *taps) if kit.class_name in TRANSPOSES else (512, 4, *taps)
    equal([tuple(parameter.shape) for parameter in parameters], [shape, (512,)])
    count = math.prod(shape[1:])
    for parameter in parameters:
        values = kit.host(parameter) * math.sqrt(count)
        # For 512 values, each of these bounds is over seven deviations away.
        is_uniform = abs(values.mean()) < 0.2 and abs(np.abs(values).mean() - 0.5) < 0.1
        holds(is_uniform and np.abs(values).max() < 1.001, f"a spread within 1 / sqrt({count})")


@convolution(
    "same",
    "forward",
    cases={
        f"{name}-{direction}": params(dtypes, taps=taps, backward=direction == "backward")
        for name, taps, dtypes in (
            ("odd", (3, 3, 3), FLOAT32),
            ("oblong", (1, 3, 5), FLOAT32),
            ("even", (2, 2, 2), FLOATS),
        )
        for direction in DIRECTIONS
    },
    dtypes=FLOATS,
)
def same(kit: Kit, taps: tuple[int, ...], backward: bool) -> None:
    """padding="same" keeps the lengths. An axis gets dilation * (kernel_size - 1) zeros, half at
    each end, and an odd one at the far end."""
    for changes in ({}, {"dilation": 3, "groups": 2}, {"channels": 16, "width": 16, "dilation": 2}):
        sample = _sample(kit, kernel_size=taps[-_rank(kit) :], **changes)
        _check(kit, replace(sample, options=sample.options | {"padding": "same"}), backward)


@in_a_plane("long-sums", "forward", cases=DIRECTIONS, dtypes=FLOATS)
def long_sums(kit: Kit, backward: bool) -> None:
    """A result may be the sum of 4,608 terms of one sign. They may be added in any order, but in
    float32 or wider."""
    of_gradients = [{"out_channels": 512}, {"batch": 32, "height": 12, "width": 12}]
    for changes in of_gradients if backward else [{"channels": 512}]:
        sample = _sample(kit, stride=1, **changes)
        for values in sample.operands().values():
            np.abs(values, out=values)
        _check(kit, sample, backward, fill=(0.1, 0.7, 0.3))


@plain("depthwise", "forward", cases=DIRECTIONS, dtypes=FLOATS)
def depthwise(kit: Kit, backward: bool) -> None:
    """Depthwise filters of 3x3, 5x5 and 7x7, which often have kernels of their own, are right at
    strides of 1 and 2, with and without padding, and on a plane smaller than the filter."""

    def whole(*shape: int) -> np.ndarray:
        """Their sums are exact in 16 bits, so only a misplaced or missing term shows."""
        return kit.noise.array(kit.random.randint(-2, 3, shape))

    for taps, stride in product((3, 5, 7), (1, 2)):
        for padding, plane in ((taps // 2, (18, 21)), (taps // 2, (2, 4)), (0, (taps + 9, 12))):
            options = dict.fromkeys(("in_channels", "out_channels", "groups"), 3)
            options |= {"kernel_size": taps, "stride": stride, "padding": padding}
            state = {"weight": whole(3, 1, taps, taps), "bias": whole(3)}
            outputs = ((length + 2 * padding - taps) // stride + 1 for length in plane)
            gradient: dict[str, Any] = {"dy": whole(2, 3, *outputs), "judges_forward": False}
            sample = Sample(options, {"x": whole(2, 3, *plane)}, state)
            runs.check(kit, sample, **gradient if backward else {})


@with_filters("parameters-alone-backward", "forward")
def parameters_alone_backward(kit: Kit) -> None:
    """An input that needs no gradient, as a network's first does, gets none. Those of the weight
    and the bias are as ever."""
    by_channel = {"channels": 1, "out_channels": 1, "groups": 4}
    for changes in ({}, {"stride": 2}, {"kernel_size": 1, "padding": 0}, by_channel):
        sample = _sample(kit, **changes)
        module, reference = runs.construct(kit, sample.options), runs.Reference(kit, sample.options)
        for name, values in sample.state.items():
            kit.assign(getattr(module, name), values)
        x = kit.input(sample.inputs["x"])
        dy = kit.normal(reference.call(sample.state, [sample.inputs["x"]], True)["y"].shape)
        kit.backward(kit.run(module, x), dy)
        holds(x.grad is None, "no gradient for the input")
        due = reference.gradients(dy)
        for name, parameter in module.named_parameters():
            runs.expect(kit, f"d{name}", parameter.grad, due[f"d{name}"])


@with_filters("unbatched", "forward", cases=DIRECTIONS)
def unbatched(kit: Kit, backward: bool) -> None:
    """An input without a batch axis is one sample, and its output has no batch axis either."""
    _check(kit, _unbatched(kit), backward)


@folding("unbatched-or-refused", "forward")
def unbatched_or_refused(kit: Kit) -> None:
    """An input without a batch axis gives its one sample's output, or else an exception."""
    try:
        runs.check(kit, _unbatched(kit))
    except UnsupportedOperator:
        raise
    except (IndexError, RuntimeError, ValueError):
        return


def _unbatched(kit: Kit) -> Sample:
    sample = _sample(kit)
    return replace(sample, inputs={"x": sample.inputs["x"][0]})


@any_class("empty-batch", "forward")
def empty_batch(kit: Kit) -> None:
    """A batch of no samples gives one of no samples, with the output's channels and lengths."""
    runs.check(kit, _sample(kit, batch=0))


@convolution("plain-repr", "forward")
def plain_repr(kit: Kit) -> None:
    """The repr always has the stride, and leaves out each other argument at its default."""
    ones = (1,) * _rank(kit)
    equal(repr(kit.make(2, 3, 1)), f"{kit.class_name}(2, 3, kernel_size={ones}, stride={ones})")
