"""UpsamplingNearest2d and UpsamplingBilinear2d."""

from __future__ import annotations

from typing import Any

from conformance.clauses.resample import GEOMETRIES, signal
from conformance.expected import resample as expected
from conformance.harness.kit import Kit
from conformance.model.clause import FLOATS, Chapter, params
from conformance.numerics.checks import equal

FIXED: dict[str, dict[str, Any]] = {
    "UpsamplingNearest2d": {"mode": "nearest", "align_corners": None},
    "UpsamplingBilinear2d": {"mode": "bilinear", "align_corners": True},
}
WORKED = {"UpsamplingNearest2d": [0, 0, 6, 6], "UpsamplingBilinear2d": [0, 2, 4, 6]}

clause = Chapter("upsampling-2d", list(FIXED))
nearest = Chapter("upsampling-2d", ["UpsamplingNearest2d"])


def check(kit: Kit, x: Any, literal: Any = None, **amount: Any) -> None:
    axes, tensor = (
        expected.axes_for(x.shape, **amount, **FIXED[kit.class_name]),
        kit.input(x, gradient=True),
    )
    y = kit.run(kit.make(**amount), tensor)
    kit.expect(y, expected.forward(x, axes).worked(literal))
    dy = signal(kit, tuple(y.shape))
    kit.backward(y, dy)
    kit.expect(tensor.grad, expected.backward(dy, axes))


@clause(
    "values",
    "forward",
    dtypes=FLOATS,
    cases={
        name: params(shape=GEOMETRIES[2][name][0], **GEOMETRIES[2][name][1])
        for name in ("doubled", "up", "up-and-down", "factors")
    },
)
def values(kit: Kit, shape: Any, **amount: Any) -> None:
    """UpsamplingNearest2d is Upsample with nearest, and UpsamplingBilinear2d with bilinear and
    aligned corners, in values and gradients."""
    check(kit, kit.array([[[[0, 6]]]]), WORKED[kit.class_name], size=(1, 4))
    check(kit, signal(kit, shape), **amount)


@clause("settings", "__init__")
def settings(kit: Kit) -> None:
    """The mode and align_corners that the class fixes are attributes too."""
    module, fixed = kit.make(3), FIXED[kit.class_name]
    equal({name: getattr(module, name) for name in fixed}, fixed)


@nearest("any-rank", "forward")
def any_rank(kit: Kit) -> None:
    """UpsamplingNearest2d takes 3D and 5D input too."""
    for shape in ((1, 2, 3), (1, 2, 2, 3, 2)):
        check(kit, signal(kit, shape), scale_factor=2)
