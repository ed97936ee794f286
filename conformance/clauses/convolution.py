"""What the declarations of convolutions cannot say."""

from __future__ import annotations

import math

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.numerics.checks import equal, holds, same_items

convolution = Chapter("conv2d", ["Conv2d"], vectors=False)


@convolution("initial-state", "__init__", "reset_parameters")
def initial_state(kit: Kit) -> None:
    """The weight is (out_channels, in_channels / groups, *kernel_size). It and the bias are drawn
    uniformly within 1 / sqrt(n), for filters of n weights. reset_parameters draws them in place."""
    module = kit.make(8, 512, (2, 3), groups=2)
    parameters = list(module.parameters())
    if kit.member == "reset_parameters":
        for parameter in parameters:
            kit.assign(parameter, np.zeros(tuple(parameter.shape), np.float32))
        module.reset_parameters()
        same_items(module.parameters(), parameters)
    equal([tuple(parameter.shape) for parameter in parameters], [(512, 4, 2, 3), (512,)])
    for parameter in parameters:
        values = kit.host(parameter) * math.sqrt(24)
        # For 512 values, each of these bounds is over seven deviations away.
        is_uniform = abs(values.mean()) < 0.2 and abs(np.abs(values).mean() - 0.5) < 0.1
        holds(is_uniform and np.abs(values).max() < 1.001, "values spread within 1 / sqrt(24)")


@convolution("empty-batch", "forward")
def convolving_nothing(kit: Kit) -> None:
    """A batch of no samples gives one of no samples, with the output's channels and lengths."""
    kit.expect(
        kit.run(kit.make(2, 3, 2), kit.input(np.zeros((0, 2, 4, 5), np.float32))),
        np.zeros((0, 3, 3, 4)),
    )


@convolution("plain-repr", "forward")
def plain_repr(kit: Kit) -> None:
    """The repr always has the stride, and leaves out each other argument at its default."""
    equal(repr(kit.make(2, 3, 1)), "Conv2d(2, 3, kernel_size=(1, 1), stride=(1, 1))")
