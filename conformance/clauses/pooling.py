"""What the declarations of the poolings and the paddings cannot say."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from conformance.harness import runs
from conformance.harness.kit import Kit
from conformance.model.clause import FLOATS, Chapter, params
from conformance.model.spaces import Sample
from conformance.numerics.checks import Mismatch, equal
from conformance.sweeps.clauses import GRADIENTS
from spec_ref import UnsupportedOperator

ADAPTIVE = ["AdaptiveAvgPool2d", "AdaptiveMaxPool2d"]

any_pool = Chapter("pooling", ["MaxPool2d", "AvgPool2d", *ADAPTIVE, "MaxUnpool2d"])
fixed = Chapter("pooling", [f"{kind}Pool{rank}d" for kind in ("Max", "Avg") for rank in (1, 2, 3)])
in_a_plane = Chapter("pooling", ["MaxPool2d", "AvgPool2d"], vectors=False)
adaptive = Chapter("pooling", ADAPTIVE)
adaptive_max = Chapter("pooling", [f"AdaptiveMaxPool{rank}d" for rank in (1, 2, 3)])
global_average = Chapter("adaptive-avg-pool2d", ["AdaptiveAvgPool2d"], vectors=False)
average = Chapter("avg-pool2d", ["AvgPool2d"])
unpool = Chapter("max-unpool2d", ["MaxUnpool2d"])
any_mode = Chapter("padding", ["ConstantPad2d", "ReflectionPad2d", "ReplicationPad2d"])
copying = Chapter("padding", ["ReflectionPad2d", "ReplicationPad2d"])
constant = Chapter("padding", ["ConstantPad2d"])

MODES = {"ConstantPad2d": "constant", "ReflectionPad2d": "reflect", "ReplicationPad2d": "replicate"}
BACKWARD: dict[str, Any] = {"dy": {"seed": 0}, "judges_forward": False}


def _usual(kit: Kit) -> Sample:
    space = kit.subject.space
    assert space is not None
    return space.build(space.usual(""), kit.noise)


def _right_or_refused(check: Callable[[], None]) -> None:
    """Where OneFlow refuses what PyTorch takes."""
    try:
        check()
    except (Mismatch, UnsupportedOperator):
        raise
    except (AssertionError, RuntimeError, TypeError, ValueError):
        pass


def _both_directions(
    chapter: Chapter, name: str, **more: Any
) -> Callable[[Callable[..., None]], None]:
    """For a check that passes its further keywords on to `runs.check`."""

    def register(check: Callable[..., None]) -> None:
        def backward(kit: Kit, **arguments: Any) -> None:
            check(kit, **arguments, **BACKWARD)

        backward.__doc__ = f"{check.__doc__} {GRADIENTS}"
        chapter(name, "forward", **more)(check)
        chapter(f"{name}-backward", "forward", **more)(backward)

    return register


@any_pool("unbatched", "forward")
def unbatched(kit: Kit) -> None:
    """MaxPool takes an input without a batch axis. The others do too, or raise an exception."""
    sample = _usual(kit)
    sample.inputs = {name: values[0] for name, values in sample.inputs.items()}
    if kit.class_name == "MaxPool2d":
        runs.check(kit, sample)
    else:
        _right_or_refused(lambda: runs.check(kit, sample))


@any_pool("empty-batch", "forward")
def empty_batch(kit: Kit) -> None:
    """A batch of no samples gives one of no samples, with the output's channels and lengths."""
    sample = _usual(kit)
    module, inputs = kit.make(**sample.options), sample.inputs.values()
    full = kit.run(module, *map(kit.input, inputs))
    kit.expect(kit.run(module, *(kit.input(values[:0]) for values in inputs)), kit.host(full)[:0])


@_both_directions(fixed, "last-window", vectors=False)
def last_window(kit: Kit, **direction: Any) -> None:
    """With ceil_mode, each small kernel, stride and padding is right on each axis, wherever the
    last window ends."""
    rank, is_max = int(kit.class_name[-2]), kit.class_name.startswith("Max")
    axes = [
        (taps, stride, padding, 2 * taps + extra)
        for taps, stride in product((2, 3, 4), (2, 3))
        for padding, extra in product(range(taps // 2 + 1), range(stride))
    ]
    for first, flag in product(range(len(axes)), (False, True)):
        some = [axes[(first + 11 * axis) % len(axes)] for axis in range(rank)]
        kernel, strides, margins, lengths = zip(*some, strict=True)
        options = {"kernel_size": kernel, "stride": strides, "padding": margins, "ceil_mode": True}
        options |= (
            {"dilation": 1 + flag, "return_indices": True}
            if is_max
            else {"count_include_pad": flag}
        )
        runs.check(kit, Sample(options, {"x": kit.normal((1, 2, *lengths))}), **direction)


@_both_directions(in_a_plane, "usual-windows", dtypes=FLOATS)
def usual_windows(kit: Kit, **direction: Any) -> None:
    """The windows of well-known networks are right on planes of odd and of even lengths."""
    for window, plane in product([(2, 2, 0), (3, 2, 1), (3, 1, 1), (5, 1, 2)], [(18, 21), (7, 8)]):
        options = dict(zip(("kernel_size", "stride", "padding"), window, strict=True))
        runs.check(kit, Sample(options, {"x": kit.normal((2, 3, *plane))}), **direction)


@adaptive("kept-length", "forward")
def kept_length(kit: Kit) -> None:
    """None in output_size keeps that axis's length. AdaptiveMaxPool may raise an exception."""

    def check() -> None:
        y = kit.run(kit.make((None, 1)), kit.input([[[[2, 2], [6, 6], [4, 4]]]]))
        kit.expect(y, [[[[2], [6], [4]]]])

    if kit.class_name == "AdaptiveAvgPool2d":
        check()
    else:
        _right_or_refused(check)


@adaptive("data-format", "forward")
def data_format(kit: Kit) -> None:
    """With data_format="channels_last", the input's and the output's shapes are (N, H, W, C)."""
    x = [[[[1, 5], [1, 5]], [[2, 7], [2, 7]], [[4, 3], [4, 3]]]]
    y = kit.run(kit.make((3, 1), data_format="channels_last"), kit.input(x))
    kit.expect(y, [[[[1, 5]], [[2, 7]], [[4, 3]]]])


@_both_directions(adaptive, "long-axis", vectors=False)
def long_axis(kit: Kit, **direction: Any) -> None:
    """A window's ends are exact where j * n is past the integers of float32, and of int32."""
    for length, outputs in ((8191, 8190), (70_001, 40_000)):
        x = kit.normal((1, 2, 1, length))
        runs.check(kit, Sample({"output_size": (1, outputs)}, {"x": x}), **direction)


@adaptive_max("nan", "forward")
def adaptive_nan(kit: Kit) -> None:
    """In an adaptive window too, a NaN beats any number, wherever it lies."""
    front = (1,) * (int(kit.class_name[-2]) + 1)
    x = kit.array([1, np.nan, np.nan, np.inf, 3, 2]).reshape(*front, 6)
    y, indices = kit.run(kit.make((*front[2:], 3), True), kit.input(x))
    kit.expect(y, np.reshape([np.nan, np.nan, 3], (*front, 3)))
    kit.expect(indices, np.reshape([1, 2, 4], (*front, 3)), "int64")


PLANES = {
    "classifier": params(shapes=[(2, 2048, 7, 7), (3, 130, 8, 8), (2, 96, 14, 14), (2, 9, 1, 1)]),
    "large": params(shapes=[(1, 3, 112, 112), (1, 1, 1024, 513)]),
}


@_both_directions(global_average, "global", cases=PLANES, dtypes=FLOATS)
def whole_planes(kit: Kit, shapes: list[tuple[int, ...]], **direction: Any) -> None:
    """The average of a whole plane is accurate where its values have one sign, and their sum is
    past the range of float16."""
    for shape in shapes:
        x = kit.noise.normal(shape, mean=2000, spread=300)
        runs.check(kit, Sample({"output_size": 1}, {"x": x}), **direction)


@average("no-divisor", "forward")
def no_divisor(kit: Kit) -> None:
    """A divisor_override of 0 overrides nothing, and None is a TypeError."""
    x = kit.input([[[[1, 2], [4, 9]]]])
    kit.expect(kit.run(kit.make(2, divisor_override=0), x), [[[[4]]]])
    with kit.raises(TypeError):
        kit.make(2, divisor_override=None)


@unpool("output-size", "forward", cases={"whole": params(front=(1, 1)), "plane": params(front=())})
def output_size(kit: Kit, front: tuple[int, ...]) -> None:
    """output_size is the whole shape of the output. It may be only a plane's, or that may raise an
    exception."""

    def check() -> None:
        operands = kit.input([[[[5, 7]]]]), kit.input(np.array([[[[1, 8]]]]))
        y = kit.run(kit.make(2), *operands, output_size=(*front, 2, 5))
        kit.expect(y, [[[[0, 5, 0, 0, 0], [0, 0, 0, 7, 0]]]])

    if front:
        check()
    else:
        _right_or_refused(check)


def _padded(kit: Kit, x: np.ndarray, amounts: Any, mode: str, *value: Any) -> None:
    """functional.pad against NumPy's, for amounts that crop nothing."""
    widths = [(0, 0)] * (x.ndim - len(amounts) // 2) + np.reshape(amounts, (-1, 2))[::-1].tolist()
    named: Any = {"constant_values": value[0]} if value else {}
    due = np.pad(x, widths, mode.replace("replicate", "edge"), **named)  # type: ignore[call-overload]
    kit.expect(
        kit.run(kit.nn.functional.pad, kit.input(x), amounts, mode, *value), due, x.dtype.name
    )


@constant("any-rank", "forward", dtypes=("float16", "float32"))
def any_rank(kit: Kit) -> None:
    """functional.pad fills in a value on any number of last axes, up to all of them. The value may
    be an infinity or NaN."""
    for value, shape in zip(
        (-np.inf, np.nan, 2), ((5,), (2, 3, 4, 5), (2, 1, 3, 2, 4)), strict=True
    ):
        for axes in range(1, len(shape) + 1):
            amounts = [1, 2, 0, 0, 2, 1, 1, 0, 0, 3][: 2 * axes]
            _padded(kit, kit.normal(shape), amounts, "constant", value)


@constant("any-rank-backward", "forward")
def any_rank_backward(kit: Kit) -> None:
    """The gradient of functional.pad on all the axes is the part of dy that the input fills."""
    x, dy = kit.input(kit.normal((2, 3, 4, 5)), gradient=True), kit.normal((3, 6, 4, 8))
    kit.backward(kit.run(kit.nn.functional.pad, x, (1, 2, 0, 0, 2, 1, 1, 0)), dy)
    kit.expect(x.grad, dy[1:, 2:5, :, 1:6])


@constant(
    "integers",
    "forward",
    cases={d: params(dtype=d) for d in ("bool", "uint8", "int8", "int32", "int64")},
)
def integers(kit: Kit, dtype: str) -> None:
    """functional.pad fills in a value around integers and bool, which it copies exactly."""
    _padded(kit, _integers(kit, dtype), (1, 2, 3, 0), "constant", 1 if dtype == "bool" else 100)


@copying("copied-integers", "forward")
def copied_integers(kit: Kit) -> None:
    """The modes reflect and replicate copy int32 exactly."""
    _padded(kit, _integers(kit, "int32"), (1, 2, 3, 0), MODES[kit.class_name])


def _integers(kit: Kit, dtype: str) -> np.ndarray:
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return kit.random.randint(low, int(high) + 1, (2, 3, 4, 5), np.int64).astype(dtype)


@constant("empty", "forward")
def empty(kit: Kit) -> None:
    """An empty axis may be padded with a value, and an axis may be cropped to nothing."""
    pad, x = kit.nn.functional.pad, kit.normal((2, 3))
    _padded(kit, x[:, :0], (1, 2), "constant", 7)
    kit.expect(kit.run(pad, kit.input(x), (-1, -2, 1, 0)), np.zeros((3, 0)))


@any_mode("empty-batch", "forward")
def padding_nothing(kit: Kit) -> None:
    """A batch of no samples gives one of no samples, with the padded lengths."""
    x = kit.input(np.zeros((0, 2, 3, 4), np.float32))
    kit.expect(kit.run(kit.module(), x), np.zeros((0, 2, 5, 6)))


@any_mode("new-memory", "forward")
def new_memory(kit: Kit) -> None:
    """Even with no padding, the output has memory of its own."""
    x = kit.input(kit.normal((1, 2, 3, 4)))
    kit.nn.functional.pad(x, (0, 0, 0, 0), MODES[kit.class_name]).fill_(7)


@copying("amounts", "__init__")
def amounts_kept(kit: Kit) -> None:
    """The amounts are kept as the attribute padding. They may be a list, or that may raise an
    exception."""
    equal(list(kit.make((1, 2, 3, 4)).padding), [1, 2, 3, 4])
    _right_or_refused(lambda: equal(list(kit.make([1, 2, 3, 4]).padding), [1, 2, 3, 4]))


@copying("three-axes", "forward")
def three_axes(kit: Kit) -> None:
    """functional.pad reflects or replicates three axes, or raises an exception."""
    x, amounts = kit.normal((2, 2, 3, 4, 5)), (1, 2, 3, 0, 2, 1)
    _right_or_refused(lambda: _padded(kit, x, amounts, MODES[kit.class_name]))
