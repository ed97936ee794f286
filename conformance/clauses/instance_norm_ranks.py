"""InstanceNorm1d and InstanceNorm3d: InstanceNorm2d's rules, on planes of one and three axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses import instance_norm_state
from conformance.clauses.instance_norm import (
    WORKED_NORMALIZED,
    WORKED_PLANE,
    norm,
    output_gradient,
    planes,
)
from conformance.clauses.module_trees import snapshot
from conformance.expected.instance_norm import Normalization, running_update
from conformance.harness.kit import Kit
from conformance.model.clause import FLOATS, Chapter, params
from conformance.numerics.checks import equal, same

RANKS = {"InstanceNorm1d": 3, "InstanceNorm3d": 5}

clause = Chapter("norm-1d-3d", list(RANKS))


def in_own_rank(kit: Kit, values: np.ndarray) -> np.ndarray:
    """From four axes. The height, if it is even, becomes two axes of a 3D plane."""
    samples, channels, height, width = values.shape
    depth = 1 if height % 2 else 2
    plane = (-1,) if RANKS[kit.class_name] == 3 else (depth, height // depth, width)
    return values.reshape(samples, channels, *plane)


@clause(
    "values",
    "forward",
    dtypes=FLOATS,
    cases={
        "plain": params(shape=(3, 5, 6, 7)),
        "affine": params(shape=(2, 3, 8, 8), affine=True, eps=0.5),
        "past-16384": params(shape=(1, 2, 134, 127), affine=True),
    },
)
def values(kit: Kit, shape: Any, **options: Any) -> None:
    """All the axes after the channel make one plane, whose output and gradients are those of
    InstanceNorm2d."""
    worked = in_own_rank(kit, kit.array(WORKED_PLANE))
    due = Normalization(worked, eps=0).y.worked(WORKED_NORMALIZED)
    kit.expect(kit.run(kit.make(1, eps=0.0), kit.input(worked)), due)

    module, weight, bias = norm(kit, shape[1], **options)
    flat = planes(kit, shape)
    x, dy = in_own_rank(kit, flat), in_own_rank(kit, output_gradient(kit, flat))
    bounds, tensor = (
        Normalization(x, weight, bias, options.get("eps", 1e-5)),
        kit.input(x, gradient=True),
    )
    y = kit.run(module, tensor)
    kit.expect(y, bounds.y)
    kit.backward(y, dy)
    for leaf, gradient in zip((tensor, *module.parameters()), bounds.gradients(dy), strict=False):
        kit.expect(leaf.grad, gradient)


@clause("running", "forward")
def running(kit: Kit) -> None:
    """Training tracks the running statistics and eval mode uses them, as in InstanceNorm2d."""
    module, x = (
        kit.make(3, momentum=0.5, track_running_stats=True),
        in_own_rank(kit, planes(kit, (2, 3, 4, 5))),
    )
    mean, variance = running_update(x, np.zeros(3), np.ones(3), 0.5)
    kit.run(module, kit.input(x))
    kit.expect(module.running_mean, mean)
    kit.expect(module.running_var, variance)
    frozen = instance_norm_state.statistics(kit, module)
    kit.expect(kit.run(module.eval(), kit.input(x)), Normalization(x, frozen=frozen).y)


@clause("rank", "forward", "_check_input_dim")
def rank(kit: Kit) -> None:
    """Input of any rank but 3, or 5, is a ValueError such as: expected 3D input (got 4D input).
    For 2D input the words are free."""
    module, due = kit.make(2), RANKS[kit.class_name]
    for given_rank in {2, 3, 4, 5, 6} - {due}:
        words = f"expected {due}D input (got {given_rank}D input)" if given_rank > 2 else ""
        with kit.raises(ValueError, naming=(words,)):
            kit.run(getattr(module, kit.member), kit.input(kit.normal((2,) * given_rank)))
    same(module._check_input_dim(kit.input(kit.normal((2,) * due))), None)


@clause("state", "reset_parameters", "reset_running_stats")
def state(kit: Kit) -> None:
    """The parameters and buffers start, and are reset, as those of InstanceNorm2d."""
    fresh = snapshot(kit, kit.make(3, affine=True, track_running_stats=True))
    equal(fresh, instance_norm_state.PARAMETERS | instance_norm_state.BUFFERS)
    instance_norm_state.reset(kit, affine=True, track_running_stats=True)
