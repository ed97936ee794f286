"""Dropout, by its properties: each backend draws masks of its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses import seeding
from conformance.expected.dropout import check_dropout, scaled
from conformance.harness.host_work import BY_DEFAULT, noting_host_work
from conformance.harness.kit import Kit
from conformance.model.clause import FLOATS, Chapter, params
from conformance.numerics.checks import equal, holds
from conformance.numerics.draws import require_independent, require_share
from conformance.numerics.layouts import VIEWS
from conformance.numerics.tolerances import compare
from conformance.operators.dropout import SPATIAL_AXES
from spec_ref.kernels.floats import finfo

dropout = Chapter("dropout", list(SPATIAL_AXES), vectors=False)
of_elements = Chapter("dropout", ["Dropout"], vectors=False)
of_channels = Chapter("dropout", [name for name, n in SPATIAL_AXES.items() if n], vectors=False)

CHANCES = {"rare": params(p=0.1), "frequent": params(p=0.75)}


def _axes(kit: Kit) -> int:
    return SPATIAL_AXES[kit.class_name]


def _values(kit: Kit, samples: int = 7, channels: int = 73) -> np.ndarray:
    """None is near 0, so the output shows which were kept."""
    shape = (samples, channels, *(3, 1, 2)[: _axes(kit)])
    return kit.array(kit.random.uniform(0.5, 4, shape) * kit.random.choice([-1, 1], shape))


def _kept(kit: Kit, x: np.ndarray, p: float, y: Any) -> np.ndarray:
    kit.on_device(y)
    return check_dropout(x, p, kit.host(y), spatial_axes=_axes(kit))


def _function(kit: Kit) -> Any:
    name = kit.class_name.lower()
    return kit.named(getattr(kit.nn.functional, name), name)


def _ones(kit: Kit, samples: int, channels: int) -> Any:
    """One element for each draw."""
    shape = (samples, channels, *[1] * _axes(kit))
    return kit.named(kit.flow.ones(*shape, device=kit.device), f"ones{shape}")


def _flips(kit: Kit, module: Any, x: Any) -> np.ndarray:
    kit.last_call = kit.call_text(kit.text(module), (x,), {})
    return np.ravel(kit.host(module(x)) != 0)


@dropout("values", "forward", cases=CHANCES, dtypes=FLOATS)
def values(kit: Kit, p: float) -> None:
    """In training each element becomes 0 with probability p, and else x / (1 - p). In Dropout1d,
    2d and 3d, the elements of one channel of one sample are kept or dropped together."""
    x = _values(kit, 61, 257 if _axes(kit) else 4099)
    _kept(kit, x, p, kit.run(kit.make(p), kit.input(x)))


@dropout("values-backward", "forward", cases=CHANCES, dtypes=FLOATS)
def values_backward(kit: Kit, p: float) -> None:
    """The gradient is dy / (1 - p) where that very call kept an element, and else 0, whatever
    calls have come between."""
    module, x = kit.make(p), _values(kit)
    leaves = [kit.input(x, gradient=True) for _ in range(2)]
    for leaf, y in [(leaf, kit.run(module, leaf)) for leaf in leaves]:
        kit.backward(y, dy := kit.normal(x.shape))
        _expect_scaled(kit, leaf.grad, dy, p, _kept(kit, x, p, y))


def _expect_scaled(kit: Kit, tensor: Any, x: np.ndarray, p: float, kept: np.ndarray) -> None:
    kit.on_device(tensor)
    # Not kit.expect, or the corpus's hash would depend on the reference's own draws.
    equal(kit.host(tensor).dtype, x.dtype)
    compare(kit.host(tensor), scaled(x, p, kept))


@of_elements("zeros-backward", "forward")
def zeros_backward(kit: Kit) -> None:
    """An element that is 0 is kept as often as any other, and then has a gradient."""
    leaf = kit.input(np.zeros(4099, np.float32), gradient=True)
    kit.backward(kit.run(kit.make(0.25), leaf), dy := np.ones(4099, np.float32))
    _kept(kit, dy, 0.25, leaf.grad)


ENDS = {"p-0": params(p=0.0), "p-1": params(p=1.0), "eval": params(p=0.75, training=False)}


@dropout("certain", "forward", cases=ENDS, dtypes=("float16", "float32"))
def certain(kit: Kit, p: float, training: bool = True) -> None:
    """In eval mode, and with p=0, the output equals the input. With p=1 it is 0."""
    x = _values(kit)
    kit.expect(kit.run(kit.make(p).train(training), kit.input(x)), x * (p < 1))


@dropout("certain-backward", "forward", cases=ENDS)
def certain_backward(kit: Kit, p: float, training: bool = True) -> None:
    """In eval mode, and with p=0, the gradient passes unchanged. With p=1 it is 0."""
    leaf, dy = kit.input(_values(kit), gradient=True), _values(kit)
    kit.backward(kit.run(kit.make(p).train(training), leaf.clone()), dy)
    kit.expect(leaf.grad, dy * (p < 1))


@dropout("settings", "forward")
def settings(kit: Kit) -> None:
    """Each call follows the module's present p and mode."""
    module, x = kit.make(0.1), _values(kit, 31)
    for p, training in ((0.1, True), (0.1, False), (0.8, True), (0.3, True)):
        module.train(training).p = p
        _kept(kit, x, p * training, kit.run(module, kit.input(x)))


@dropout("independence", "forward", cases={"calls": params(), "modules": params(modules=2)})
def independence(kit: Kit, modules: int = 1) -> None:
    """Draws are independent between elements, channels, samples, calls and modules: at no distance
    do they repeat or correlate."""
    first, x = kit.make(), _ones(kit, 16, 1024)
    second = first if modules == 1 else kit.make()
    calls = [(first, x), (first, x), (second, x), (first, _ones(kit, 3, 4099)), (second, x)]
    require_independent(np.concatenate([_flips(kit, *call) for call in calls]))


@of_elements("long-independence", "forward")
def long_independence(kit: Kit) -> None:
    """Among three million draws of one call, none repeat or correlate at any distance."""
    require_independent(_flips(kit, kit.make(), _ones(kit, 3, 2**20)))


@of_elements("long-period", "forward")
def long_period(kit: Kit) -> None:
    """Past 2**24 elements, where a float32 counter stalls, draws stay fair and do not repeat."""
    rows = _flips(kit, kit.make(), _ones(kit, 257, 2**16)).reshape(257, -1)
    require_share("elements of a row kept", np.count_nonzero(rows, 1), 2**16, 0.5)
    agreeing = np.count_nonzero(rows[1:] == rows[0], 1)
    require_share("draws of a later row that equal the first row's", agreeing, 2**16, 0.5)


@of_elements("every-place", "forward")
def every_place(kit: Kit) -> None:
    """Each place has its own fair draw, also in a short tensor and at the end of an uneven one."""
    module, calls = kit.make(), 80
    for length in (1, 3, 37, 1027):
        x = _ones(kit, 1, length)
        counts = np.sum([_flips(kit, module, x) for _ in range(calls)], 0)
        require_share(f"calls that kept one place of {length}", counts, calls, 0.5)


@dropout("seed", "forward", cases={"module": params(), "function": params(as_function=True)})
def seed(kit: Kit, as_function: bool = False) -> None:
    """After manual_seed the masks repeat, even in a module made before it. Other seeds give masks
    that are independent of them."""
    module, x = _function(kit) if as_function else kit.make(), _ones(kit, 4, 1024)
    seeding.require_repeatable(kit, lambda: kit.run(module, x))
    with seeding.reseeding(kit):
        masks = []
        for number in (0, 1, 2, 2**31):
            kit.flow.manual_seed(number)
            masks.append(_flips(kit, module, x))
    require_independent(np.concatenate(masks))


@of_elements("generator", "forward")
def generator(kit: Kit) -> None:
    """With a generator, the masks follow its seed, and the default generator is left alone."""
    x = _ones(kit, 4, 64)
    seeding.require_own_generator(kit, lambda own: kit.run(kit.make(generator=own), x))


@dropout("specials", "forward", dtypes=FLOATS)
def specials(kit: Kit) -> None:
    """A NaN or an infinity stays if it is kept, gives 0 or NaN if it is dropped, and affects no
    other element. The largest number overflows only if it is kept."""
    x, limits = _values(kit, 31), finfo(kit.dtype)
    unusual = [np.nan, np.inf, -np.inf, 0, float(limits.max), float(limits.smallest_normal)]
    x.flat[::5] = np.resize(kit.array(unusual), x.flat[::5].size)
    _kept(kit, x, 0.5, y := kit.run(kit.make(), kit.input(x)))
    # Those that are dropped may stay too, so only too few is wrong.
    stayed = np.isnan(kit.host(y)[np.isnan(x)])
    require_share("NaNs kept", min(stayed.sum(), stayed.size / 2), stayed.size, 0.5)


@of_elements("large-scale", "forward", dtypes=("float16", "float32"))
def large_scale(kit: Kit) -> None:
    """A scale past float16's range does no harm where the result is within it."""
    x, p = np.full(2**20, 2**-6, kit.dtype), 1 - 2**-17
    _kept(kit, x, p, kit.run(kit.make(p), kit.input(x)))


@dropout("views", "forward")
def views(kit: Kit) -> None:
    """The input may be any view."""
    for layout in VIEWS:
        x = _values(kit)
        _kept(kit, x, 0.25, kit.run(kit.make(0.25), kit.input(x, layout)))


@dropout("views-backward", "forward")
def views_backward(kit: Kit) -> None:
    """The gradient meets the same mask when it or the input is a view."""
    for layout, of_gradient in zip(VIEWS, reversed(VIEWS), strict=True):
        x, dy = _values(kit), _values(kit)
        y = kit.run(kit.make(0.25), leaf := kit.input(x, layout, gradient=True))
        kit.backward(y, dy, of_gradient)
        _expect_scaled(kit, leaf.grad, dy, 0.25, _kept(kit, x, 0.25, y))


@dropout("empty", "forward")
def empty(kit: Kit) -> None:
    """A batch of no samples gives one of no samples."""
    x = _values(kit, 0)
    kit.expect(kit.run(kit.make(), kit.input(x)), x)


@of_elements("any-axes", "forward")
def any_axes(kit: Kit) -> None:
    """The input may have any number of axes, or none."""
    for axes in range(7):
        x = kit.normal((3,) * axes, mean=9)
        _kept(kit, x, 0.25, kit.run(kit.make(0.25), kit.input(x)))


@of_channels("one-axis-fewer", "forward")
def one_axis_fewer(kit: Kit) -> None:
    """Dropout1d takes (C, L), and Dropout3d takes (C, D, H, W). But to Dropout2d three axes are
    (N, C, L)."""
    is_batched = kit.class_name == "Dropout2d"
    x = kit.normal((2, 512, 3) if is_batched else (1024, *(3, 2, 2)[: _axes(kit)]), mean=9)
    y = kit.host(kit.run(kit.make(), kit.input(x)))
    kept = check_dropout(x, 0.5, y, spatial_axes=1 if is_batched else _axes(kit))
    require_independent(kept.reshape(1024, -1)[:, 0])


@dropout("in-place", "forward")
def in_place(kit: Kit) -> None:
    """With inplace=True the input is overwritten with the result."""
    tensor = kit.tensor(x := _values(kit))
    y = kit.run(kit.make(0.25, inplace=True), tensor)
    _kept(kit, x, 0.25, y)
    holds(np.array_equal(kit.host(tensor), kit.host(y)), "an input that holds the result")


@dropout("in-place-backward", "forward")
def in_place_backward(kit: Kit) -> None:
    """With inplace=True the gradient is as without it."""
    leaf, dy = kit.input(x := _values(kit), gradient=True), _values(kit)
    kit.backward(y := kit.run(kit.make(0.25, inplace=True), leaf.clone()), dy)
    _expect_scaled(kit, leaf.grad, dy, 0.25, _kept(kit, x, 0.25, y))


@of_elements("addend", "forward", cases={"training": params(p=0.5), **ENDS})
def addend(kit: Kit, p: float, training: bool = True) -> None:
    """An addend is added to the result, in either mode. It is neither dropped nor scaled."""
    # Sums of such integers are exact.
    x, other = kit.array(kit.random.randint(1, 50, (2, 7, 73)))
    y = kit.run(kit.make(p).train(training), kit.input(x), kit.input(other))
    kit.on_device(y)
    check_dropout(x, p * training, kit.host(y) - other)


@of_elements("addend-backward", "forward")
def addend_backward(kit: Kit) -> None:
    """The addend's gradient is the output's."""
    x, other, dy = kit.array(kit.random.randint(1, 50, (3, 7, 73)))
    leaves = kit.input(x, gradient=True), kit.input(other, gradient=True)
    kit.backward(y := kit.run(kit.make(), *leaves), dy)
    kit.expect(leaves[1].grad, dy)
    _expect_scaled(kit, leaves[0].grad, dy, 0.5, kit.host(y) != other)


@dropout("function", "forward")
def function(kit: Kit) -> None:
    """functional.dropout, dropout1d, dropout2d and dropout3d do as the classes do. They take p and
    training, which are 0.5 and True by default."""
    call, x = _function(kit), _values(kit, 31)
    _kept(kit, x, 0.5, kit.run(call, kit.input(x)))
    _kept(kit, x, 0.2, kit.run(call, kit.input(x), p=0.2, training=True))
    kit.expect(kit.run(call, kit.input(x), 0.2, False), x)


@dropout("on-device", "forward")
def on_device(kit: Kit) -> None:
    """Off the CPU it neither copies tensors to the host nor calls the reference's kernels."""
    module, x, found = kit.make(), kit.input(_values(kit)), list[str]()
    with noting_host_work(found):
        y = module(x)
    kit.on_device(y)
    if x.device.type != "cpu":
        equal([work for work in found if not work.startswith(BY_DEFAULT)], [])
