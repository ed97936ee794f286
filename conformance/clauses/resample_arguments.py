"""Upsample's arguments, and the function ``interpolate`` behind it."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.resample import RANKS, TYPICAL, clause, signal
from conformance.expected import resample as expected
from conformance.harness.kit import Kit
from conformance.model.clause import FLOATS, Chapter, params
from conformance.numerics.checks import equal, same

function = Chapter("interpolate", ["interpolate"])


@clause("arguments", "__init__")
def arguments(kit: Kit) -> None:
    """The arguments are size=None, scale_factor=None, mode="nearest" and align_corners=None, and
    each is kept as an attribute of its name. functional.upsample is the class Upsample."""
    same(kit.cls, kit.nn.Upsample)
    names = ("size", "scale_factor", "mode", "align_corners")
    equal([getattr(kit.make(), name) for name in names], [None, None, "nearest", None])
    for values in ([(2, 3), None, "bilinear", True], [None, (1.5, 2.0), "bicubic", False]):
        for module in (kit.make(*values), kit.make(**dict(zip(names, values, strict=True)))):
            equal([getattr(module, name) for name in names], values)


@clause("text", "__repr__", "extra_repr")
def text(kit: Kit) -> None:
    """The text shows the factor, or else the size, as it was given, and the mode without quotes."""
    for module, due in [
        (kit.make((2, 3), None, "bilinear", True), "size=(2, 3), mode=bilinear"),
        (kit.make(scale_factor=2), "scale_factor=2, mode=nearest"),
        (kit.make(scale_factor=(1.5, 2), mode="area"), "scale_factor=(1.5, 2), mode=area"),
    ]:
        equal(
            getattr(module, kit.member)(), due if kit.member == "extra_repr" else f"Upsample({due})"
        )


@clause("present-settings", "forward")
def present_settings(kit: Kit) -> None:
    """Each call follows the module's present attributes and the input's shape, in either mode."""
    module = kit.make(scale_factor=2.0)
    kit.expect(kit.run(module, kit.input([[[0, 4]]])), [[[0, 0, 4, 4]]])
    kit.expect(kit.run(module.eval(), kit.input([[[[7]]]])), [[[[7, 7], [7, 7]]]])
    module.mode = "linear"
    kit.expect(kit.run(module, kit.input([[[0, 4]]])), [[[0, 1, 3, 4]]])
    module.scale_factor, module.size, module.align_corners = None, 3, True
    kit.expect(kit.run(module, kit.input([[[0, 4]]])), [[[0, 2, 4]]])


@clause("tensor-as-size", "__init__")
def tensor_as_size(kit: Kit) -> None:
    """Calling functional.upsample on a tensor, as if it were a function, is a TypeError."""
    with kit.raises(TypeError):
        kit.make(kit.input([[[1, 2]]]), scale_factor=2)


@clause("one-factor-tuple", "forward")
def one_factor_tuple(kit: Kit) -> None:
    """A tuple of one factor serves a 3D input."""
    kit.expect(kit.run(kit.make(scale_factor=(2.0,)), kit.input([[[1, 2]]])), [[[1, 1, 2, 2]]])


def refused(
    kit: Kit, error: type[Exception], shape: Any = (1, 1, 3, 3), says: str = "", **options: Any
) -> None:
    x = kit.input(kit.normal(shape))
    with kit.raises(error, naming=(says,) if says else ()):
        kit.run(kit.make(**options), x)


@clause(
    "bad-settings",
    "forward",
    cases={
        "nearest-aligned": params(size=2, align_corners=True),
        "nearest-not-aligned": params(size=2, align_corners=False),
        "area-aligned": params(size=2, mode="area", align_corners=False),
        "unknown-mode": params(size=2, mode="lanczos"),
        "both": params(
            size=2, scale_factor=2.0, says="only one of size or scale_factor should be defined"
        ),
        "neither": params(says="either size or scale_factor should be defined"),
        "long-size": params(size=(2, 2, 2)),
        "short-size": params(size=(2,)),
        "long-factor": params(scale_factor=(2.0, 2.0, 2.0)),
    },
)
def bad_settings(kit: Kit, **case: Any) -> None:
    """These are ValueErrors: align_corners other than None with nearest or area, an unknown mode,
    both or neither of size and scale_factor, and a tuple that does not fit the rank."""
    refused(kit, ValueError, **case)


@clause("zero-factor-with-size", "forward")
def zero_factor_with_size(kit: Kit) -> None:
    """A scale_factor of 0 counts as given, so beside a size it is a ValueError."""
    refused(kit, ValueError, size=2, scale_factor=0)


@clause("bad-rank", "forward", cases={mode: params(mode=mode) for mode in RANKS})
def bad_rank(kit: Kit, mode: str) -> None:
    """A rank that does not fit the mode, or lies outside 3 to 5, is a NotImplementedError."""
    for rank in {2, 3, 4, 5, 6} - {axes + 2 for axes in RANKS[mode]}:
        says = f"Got {rank}D input, but {mode} mode needs {RANKS[mode][0] + 2}D input"
        refused(
            kit,
            NotImplementedError,
            (2,) * rank,
            says if 2 < rank < 6 and mode != "bicubic" else "",
            size=3,
            mode=mode,
        )


@clause(
    "bad-types",
    "forward",
    cases={
        "float-size": params(size=2.0),
        "numpy-size": params(size=np.int64(2)),
        "list-factor": params(scale_factor=[2.0, 2.0]),
    },
)
def bad_types(kit: Kit, **options: Any) -> None:
    """A float or a NumPy integer as size, and a list as scale_factor, are TypeErrors, even
    after a call with an equal int."""
    kit.run(kit.make(size=2), kit.input(kit.normal((1, 1, 3, 3))))
    refused(kit, TypeError, **options)


@clause(
    "bad-lengths",
    "forward",
    cases={
        "size-0": params(size=0),
        "negative-size": params(size=(2, -1), mode="bilinear"),
        "negative-area": params(size=(2, -1), mode="area"),
        "factor-too-small": params(scale_factor=0.1),
        "empty-axis": params(shape=(1, 1, 0, 3), size=2, mode="bilinear"),
    },
)
def bad_lengths(kit: Kit, **case: Any) -> None:
    """A spatial length below 1, in the input or the output, is a RuntimeError."""
    refused(kit, RuntimeError, **case)


@clause("area-to-nothing", "forward")
def area_to_nothing(kit: Kit) -> None:
    """Area alone allows an output length of 0, and gives an empty tensor and a gradient of 0."""
    x = kit.input(kit.normal((1, 2, 3, 3)), gradient=True)
    y = kit.run(kit.make(size=(0, 2), mode="area"), x)
    kit.expect(y, np.zeros((1, 2, 0, 2)))
    kit.backward(y, kit.normal((1, 2, 0, 2)))
    kit.expect(x.grad, np.zeros((1, 2, 3, 3)))


@clause("integers", "forward", cases={mode: params(mode=mode) for mode in ("nearest", "bilinear")})
def integers(kit: Kit, mode: str) -> None:
    """Integer input is a RuntimeError, other than with area."""
    for dtype in (np.uint8, np.int32):
        with kit.raises(RuntimeError):
            kit.run(kit.make(size=3, mode=mode), kit.input(np.ones((1, 1, 2, 2), dtype)))


@clause("area-integers", "forward")
def area_integers(kit: Kit) -> None:
    """On the CPU, area takes int32 and truncates the mean toward 0."""
    x = kit.input(np.array([[[[1, 1, 1, 1, 2, 2, -1, -2, -2]]]], np.int32), device="cpu")
    kit.expect(kit.run(kit.make(size=(1, 3), mode="area"), x), [[[[1, 1, -1]]]], "int32", "cpu")


@function("values", "__call__", cases=TYPICAL, dtypes=FLOATS)
def same_as_module(kit: Kit, mode: str, shape: Any) -> None:
    """interpolate(input, size, scale_factor, mode, align_corners) gives what Upsample gives."""
    x = signal(kit, shape)
    aligned = None if mode in ("nearest", "area") else True
    for settings in ((7, None, mode, aligned), (None, 1.7, mode, None)):
        due = expected.forward(x, expected.axes_for(shape, *settings))
        by_module = kit.host(kit.run(kit.nn.Upsample(*settings), kit.input(x)))
        kit.expect(kit.run(kit.cls, kit.input(x), *settings), due.worked(by_module))


@function("recompute", "__call__", cases=TYPICAL)
def recompute(kit: Kit, mode: str, shape: Any) -> None:
    """With recompute_scale_factor, a factor gives what the resulting size would. Beside a size it
    is a ValueError."""
    x, size = signal(kit, shape), tuple(int(n * 1.7) for n in shape[2:])
    due = expected.forward(x, expected.axes_for(shape, size=size, mode=mode))
    by_size = kit.host(kit.run(kit.cls, kit.input(x), size=size, mode=mode))
    y = kit.run(kit.cls, kit.input(x), scale_factor=1.7, mode=mode, recompute_scale_factor=True)
    kit.expect(y, due.worked(by_size))
    with kit.raises(ValueError):
        kit.run(kit.cls, kit.input(x), size=size, mode=mode, recompute_scale_factor=True)


@function("recompute-truthy", "__call__")
def recompute_truthy(kit: Kit) -> None:
    """A recompute_scale_factor of 1 counts as true."""
    y = kit.run(kit.cls, kit.input([[[1, 2, 3]]]), scale_factor=2.3, recompute_scale_factor=1)
    kit.expect(y, [[[1, 1, 2, 2, 3, 3]]])
