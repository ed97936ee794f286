"""Quantization and FakeQuantization."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.observer import AFFINE, BAD_SETTINGS, BITS, CAMBRICON, EACH_RULE
from conformance.expected import quantization as expected
from conformance.harness.kit import Kit
from conformance.model.clause import FLOAT32, FLOATS, Chapter, params
from conformance.numerics.checks import same
from conformance.numerics.layouts import VIEWS
from conformance.numerics.tolerances import Expected, storage

clause = Chapter("quantize", ["Quantization", "FakeQuantization"])
fake = Chapter("quantize", ["FakeQuantization"])
real = Chapter("quantize", ["Quantization"])
with_observer = Chapter("quantize", ["Quantization", "FakeQuantization", "MinMaxObserver"])


def quantized(
    kit: Kit,
    x: Any,
    scale: Any,
    zero_point: Any = (0,),
    *,
    levels: Any = None,
    restored: Any = None,
    layout: str = "dense",
    **options: Any,
) -> None:
    """`levels` and `restored` are the two classes' results, if they are known."""
    operands, restores = (
        [kit.array(v) for v in (x, scale, zero_point)],
        kit.class_name != "Quantization",
    )
    y = kit.run(kit.make(**options), *(kit.input(values, layout) for values in operands))
    due = expected.forward(operands[0], operands[1], operands[2], restores, **options)
    kit.expect(y, due.worked(restored if restores else levels))


@clause("symmetric", "forward", dtypes=FLOATS)
def symmetric(kit: Kit) -> None:
    """With google's symmetric scheme the level is rint(x / scale), held from -2^(bits - 1) to
    2^(bits - 1) - 1, whatever zero_point is. Quantization gives it in the input's dtype, and
    FakeQuantization gives it times the scale."""
    x = [-200, -63.9, -0.3, 1.3, 63.4, 200]
    quantized(
        kit,
        x,
        [0.5],
        [9],
        levels=[-128, -128, -1, 3, 127, 127],
        restored=[-64, -64, -0.5, 1.5, 63.5, 63.5],
    )
    quantized(kit, [-9, 2, 9], [3], quantization_bit=2, levels=[-2, 1, 1], restored=[-6, 3, 3])
    for bits in BITS:
        quantized(kit, kit.normal((7, 9)), [2.9 / 2**bits], [5], quantization_bit=bits)


@clause("affine", "forward", dtypes=FLOATS)
def affine(kit: Kit) -> None:
    """With google's affine scheme the level is rint(x / scale + zero_point), held from 0 to
    2^bits - 1. Quantization gives it, and FakeQuantization (level - zero_point) * scale."""
    quantized(
        kit,
        [-99, 0, 2.6, 999],
        [2],
        [11],
        levels=[0, 11, 12, 255],
        restored=[-22, 0, 2, 488],
        **AFFINE,
    )
    for bits in BITS:
        quantized(
            kit,
            kit.normal((7, 9)),
            [2.9 / 2**bits],
            [2**bits // 3],
            quantization_bit=bits,
            **AFFINE,
        )


@clause("any-zero-point", "forward", dtypes=FLOATS)
def any_zero_point(kit: Kit) -> None:
    """The zero point is used as given, even if it is negative, above 255 or not whole."""
    quantized(kit, [64, 96], [0.25], [-255], levels=[1, 129], restored=[64, 96], **AFFINE)
    quantized(kit, [-96, -64], [0.25], [510], levels=[126, 254], restored=[-96, -64], **AFFINE)
    quantized(kit, [0, 0.375], [1], [2.25], levels=[2, 3], restored=[-0.25, 0.75], **AFFINE)


@clause(
    "cambricon", "forward", dtypes=FLOATS, cases={"symmetric": params(), "affine": params(**AFFINE)}
)
def cambricon(kit: Kit, **options: Any) -> None:
    """With the cambricon formula, in either scheme, the step is 2^trunc(scale[0]) for all slices,
    and the rest is as in the symmetric scheme."""
    options |= CAMBRICON
    quantized(
        kit,
        [-99, 0.3, 99],
        [-2],
        [7],
        levels=[-128, 1, 127],
        restored=[-32, 0.25, 31.75],
        **options,
    )
    quantized(kit, [1.3], [-1.75], levels=[3], restored=[1.5], **options)
    quantized(kit, [[9], [9]], [2.5, 0], [0, 0], levels=[2, 2], restored=[8, 8], **options)
    for bits in BITS:
        quantized(kit, kit.normal((7, 9)), [2 - bits], quantization_bit=bits, **options)


@clause("ties", "forward", dtypes=FLOATS)
def ties(kit: Kit) -> None:
    """Ties go to the even level, and the zero point is added first."""
    x = [-1.25, -0.75, -0.25, 0.25, 0.75, 1.25] * 3
    quantized(kit, x, [0.5], levels=[-2, -2, 0, 0, 2, 2] * 3, restored=[-1, -1, 0, 0, 1, 1] * 3)
    quantized(kit, x, [-1], levels=[-2, -2, 0, 0, 2, 2] * 3, **CAMBRICON)
    quantized(kit, x, [0.5], [3], levels=[0, 2, 2, 4, 4, 6] * 3, **AFFINE)


@clause(
    "sizes",
    "forward",
    dtypes=FLOATS,
    cases={
        "0d": params(shape=()),
        "empty": params(shape=(2, 0)),
        "5d": params(shape=(2, 3, 2, 5, 3)),
        "aligned": params(shape=(16, 64)),
        "past-4096": params(shape=(67, 63)),
        "past-65536": params(shape=(263, 251)),
        "million": params(FLOAT32, shape=(3, 5, 269, 263)),
    },
)
def sizes(kit: Kit, shape: tuple[int, ...]) -> None:
    """A scale and zero point of one element, whatever their shape, serve all of an input of any
    rank and size."""
    quantized(kit, kit.random.standard_normal(shape), [[0.021]], 120, **AFFINE)


@clause(
    "slices",
    "forward",
    dtypes=FLOATS,
    cases={
        "1d": params(shape=(5,)),
        "square": params(shape=(4, 4)),
        "filters": params(shape=(6, 3, 3, 3)),
        "aligned": params(shape=(35, 64)),
        "past-16384": params(shape=(3, 131, 127)),
        "past-65535-slices": params(FLOAT32, shape=(65539, 2)),
    },
)
def slices(kit: Kit, shape: tuple[int, ...]) -> None:
    """A longer scale and zero point have one element for each slice along axis 0."""
    quantized(
        kit, [[4, 8], [4, 8]], [1, 4], [0, 3], levels=[4, 8, 4, 5], restored=[4, 8, 4, 8], **AFFINE
    )
    scale, zero_point = (
        kit.random.uniform(0.01, 0.1, shape[0]),
        kit.random.randint(60, 190, shape[0]),
    )
    for options in ({}, AFFINE):
        quantized(kit, kit.normal(shape), scale, zero_point, **options)


@clause(
    "views", "forward", dtypes=FLOATS, cases={layout: params(layout=layout) for layout in VIEWS}
)
def views(kit: Kit, layout: str) -> None:
    """Each operand may be a view of any strides, offset and alignment."""
    quantized(kit, kit.normal((3, 4, 8)), [0.021], [120], layout=layout, **AFFINE)
    quantized(kit, kit.normal((3, 4, 8)), [0.02, 0.05, 0.1], [99, 9, 200], layout=layout, **AFFINE)


@clause("non-finite", "forward", dtypes=FLOATS)
def non_finite(kit: Kit) -> None:
    """NaN stays NaN, and infinities saturate."""
    x = [np.nan, np.inf, -np.inf] * 4
    quantized(kit, x, [2], levels=[np.nan, 127, -128] * 4, restored=[np.nan, 254, -256] * 4)
    quantized(
        kit, x, [2], [5], levels=[np.nan, 255, 0] * 4, restored=[np.nan, 500, -10] * 4, **AFFINE
    )


@clause("zero-scale", "forward", dtypes=FLOATS)
def zero_scale(kit: Kit) -> None:
    """With a scale of 0, or a cambricon scale of -inf, 0 / 0 is 0 and all else saturates."""
    x, zeros = [0, 1, -1] * 4, [0] * 12
    quantized(kit, x, [0], levels=[0, 127, -128] * 4, restored=zeros)
    quantized(kit, x, [0], [3], levels=[3, 255, 0] * 4, restored=zeros, **AFFINE)
    quantized(kit, x, [-np.inf], levels=[0, 127, -128] * 4, restored=zeros, **CAMBRICON)


@fake("round-trip", "forward", cases={name: EACH_RULE[name] for name in ("symmetric", "affine")})
def round_trip(kit: Kit, **options: Any) -> None:
    """With MinMaxObserver's scale and zero point, each value moves by at most half a step."""
    x = kit.normal((5, 40))
    for per_layer in (True, False):
        observer = kit.nn.MinMaxObserver(per_layer_quantization=per_layer, **options)
        scale, zero_point = observer(kit.input(x))
        step = kit.host(scale)[:, None]
        due = Expected(x, step / 2 + storage(kit.dtype, 2 * 255 * step))
        kit.expect(kit.run(kit.make(**options), kit.input(x), scale, zero_point), due)


@fake("gradient", "forward", dtypes=FLOATS, cases=EACH_RULE)
def gradient(kit: Kit, **options: Any) -> None:
    """The gradient passes through unchanged, even where a value saturates."""
    x, dy = kit.input(kit.normal((3, 7), spread=500), gradient=True), kit.normal((3, 7))
    for times in (1, 2):
        kit.backward(kit.run(kit.make(**options), x, kit.input([1]), kit.input([9])), dy)
        kit.expect(x.grad, dy * times)


@clause("constants", "forward")
def constants(kit: Kit) -> None:
    """The scale and zero point are constants, even if they require a gradient."""
    module, scale, zero_point = (
        kit.make(**AFFINE),
        *(kit.input([1], gradient=True) for _ in range(2)),
    )
    same(kit.run(module, kit.input([2, 3]), scale, zero_point).requires_grad, False)
    if kit.class_name == "FakeQuantization":
        x = kit.input([2, 3], gradient=True)
        kit.backward(kit.run(module, x, scale, zero_point), kit.array([4, 5]))
        kit.expect(x.grad, [4, 5])
        same(scale.grad, None)


@real("no-gradient", "forward")
def no_gradient(kit: Kit) -> None:
    """Quantization of an input that requires a gradient is a RuntimeError, unless under no_grad."""
    operands = kit.input([2.2], gradient=True), kit.input([1]), kit.input([0])
    with kit.raises(RuntimeError):
        kit.run(kit.make(), *operands)
    with kit.flow.no_grad():
        kit.expect(kit.run(kit.make(), *operands), [2])


@clause("bad-operands", "forward")
def bad_operands(kit: Kit) -> None:
    """A number in place of a tensor is a TypeError. Integer input is a RuntimeError, and so is a
    longer scale unless it and the zero point both have as many elements as axis 0."""
    module, x, one = kit.make(), kit.input(kit.normal((3, 2))), kit.input([1])
    for operands in ((x, 1.0, one), (x, one, 0)):
        with kit.raises(TypeError):
            kit.run(module, *operands)
    whole = kit.input(np.ones(1, np.int32))
    with kit.raises(RuntimeError):
        kit.run(module, whole, whole, whole)
    for scales, zero_points in ((2, 2), (3, 1), (2, 3)):
        with kit.raises(RuntimeError):
            kit.run(module, x, kit.input([1] * scales), kit.input([0] * zero_points))


@clause("unused-zero-point", "forward")
def unused_zero_point(kit: Kit) -> None:
    """Where the zero point is not used, its dtype does not matter."""
    y = kit.run(kit.make(), kit.input([2.2]), kit.input([1]), kit.input(np.array([5], np.int64)))
    kit.expect(y, [2])


@clause(
    "unfit-operands",
    "forward",
    cases={
        "empty-scale": params(scale=np.ones(0, np.float32), zero_point=[0]),
        "wider-scale": params(scale=np.ones(1), zero_point=[0]),
        "wider-zero-point": params(scale=[1], zero_point=np.zeros(1)),
    },
)
def unfit_operands(kit: Kit, scale: Any, zero_point: Any) -> None:
    """An empty scale, and a scale or used zero point whose dtype is not the input's, are
    RuntimeErrors."""
    with kit.raises(RuntimeError):
        kit.run(kit.make(**AFFINE), kit.input([1, 2]), kit.input(scale), kit.input(zero_point))


@with_observer("bad-settings", "forward", cases=BAD_SETTINGS)
def bad_settings(kit: Kit, **options: Any) -> None:
    """Bits outside 2 to 8, and an unknown scheme or formula, are ValueErrors."""
    with kit.raises(ValueError):
        kit.run(kit.make(**options), *kit.typical_inputs())
