"""Windows on random geometries, with tiles and blocks so small that each has many."""

from unittest import mock

import numpy as np
import pytest

import spec_ref as flow
from spec_ref import nn

pytestmark = [pytest.mark.numba, pytest.mark.slow]


@pytest.fixture(params=[False, True], ids=["whole", "in-pieces"])
def random(request, monkeypatch):
    from spec_ref_numba.windows import products, tiles

    caches = [tiles.tiling, tiles.planewise, products._convolution_plan]
    caches += [products._spreading_plan, products._gradient_plan]
    if request.param:
        monkeypatch.setattr(tiles, "PLANEWISE_VALUES", 20)
        monkeypatch.setattr(products, "COLUMNS", 20)
        monkeypatch.setattr(products, "ROWS", 7)
    for cached in caches:
        cached.cache_clear()
    yield np.random.RandomState(request.param)
    for cached in caches:
        cached.cache_clear()


def draw(random, axes, *choices):
    return tuple(int(random.choice(choices)) for _ in range(axes))


def require_agreement(module, shape, random, channels_last=False):
    """Small integers make each sum exact, in any order."""
    state = {n: random.randint(-3, 4, p.shape).astype("f4") for n, p in module.named_parameters()}
    values, found = random.randint(-4, 5, shape).astype("f4"), []
    for device in ("cpu", "numba"):
        module.to(device).zero_grad(set_to_none=True)
        module.load_state_dict({name: flow.tensor(each) for name, each in state.items()})
        x = flow.tensor(values, device=device)
        x = x.contiguous(flow.channels_last) if channels_last else x
        y = module(x.requires_grad_())
        dy = np.random.RandomState(0).randint(-4, 5, y.shape).astype("f4")
        y.backward(flow.tensor(dy, device=device))
        found.append(
            [t.detach().numpy().copy() for t in (y, x.grad, *(p.grad for p in module.parameters()))]
        )
    for due, got in zip(*found, strict=True):
        np.testing.assert_allclose(got, due, rtol=1e-6, atol=1e-5, err_msg=f"{module} on {shape}")


@pytest.mark.parametrize("most_direct", [32, 1])
@pytest.mark.parametrize("name", ["Conv", "ConvTranspose"])
def test_convolutions(random, name, most_direct, monkeypatch):
    monkeypatch.setattr("spec_ref_numba.windows.convolution.MOST_DIRECT_FILTERS", most_direct)
    for _ in range(120):
        axes, groups = random.randint(1, 4), random.randint(1, 4)
        inputs, outputs = (groups * n for n in draw(random, 2, 1, 1, 2, 5, 17))
        taps, dilation = draw(random, axes, 1, 1, 2, 3, 4), draw(random, axes, 1, 1, 1, 2, 5)
        stride = draw(random, axes, 1, 1, 2, 3) if random.rand() < 0.6 else (1,) * axes
        padding = tuple(random.randint(n) for n in taps)
        module = getattr(nn, f"{name}{axes}d")(
            inputs, outputs, taps, stride, padding, dilation=dilation, groups=groups
        )
        lengths = [
            n * d + random.randint((70, 20, 5)[axes - 1])
            for n, d in zip(taps, dilation, strict=True)
        ]
        require_agreement(module, (random.randint(1, 6), inputs, *lengths), random)


@pytest.mark.parametrize("name", ["Conv2d", "ConvTranspose2d"])
@pytest.mark.parametrize(("inputs", "outputs", "groups"), [(3, 190, 1), (191, 31, 1), (10, 66, 2)])
def test_narrow_pointwise_convolutions_on_long_planes(random, name, inputs, outputs, groups):
    module = getattr(nn, name)(inputs, outputs, 1, groups=groups)
    for plane in ((23, 23), (600, 1), (3, 1001)):
        require_agreement(module, (2, inputs, *plane), random)


@pytest.mark.parametrize("name", ["Conv", "ConvTranspose"])
def test_wide_convolutions_that_are_not_unfolded(name, monkeypatch):
    from spec_ref_numba.windows import shifted

    random = np.random.RandomState(0)
    monkeypatch.setattr(shifted, "POSITIONS", 200)
    monkeypatch.setattr(shifted, "convolve_into", spy := mock.Mock(wraps=shifted.convolve_into))
    for _ in range(40):
        axes, groups = random.randint(1, 3), random.randint(1, 3)
        inputs, outputs = (groups * n for n in draw(random, 2, 33, 40, 47))
        taps, dilation = draw(random, axes, 1, 2, 3, 3), draw(random, axes, 1, 1, 2)
        padding = draw(random, axes, 0, 1, 1, 2, 3)
        module = getattr(nn, f"{name}{axes}d")(
            inputs, outputs, taps, 1, padding, dilation=dilation, groups=groups
        )
        lengths = [random.randint(410, 500)] if axes == 1 else random.randint((12, 50), (16, 60))
        require_agreement(module, (random.randint(1, 4), inputs, *lengths), random)
    assert spy.call_count > 40


@pytest.mark.parametrize("channels_last", [False, True])
def test_pooling(random, channels_last):
    for _ in range(120):
        axes = random.randint(1, 4)
        taps, stride = draw(random, axes, 1, 2, 3, 8), draw(random, axes, 1, 2, 2, 3)
        window = taps, stride, tuple(random.randint(n // 2 + 1) for n in taps)
        ceil_mode, includes = (bool(flag) for flag in draw(random, 2, 0, 1))
        lengths = [2 * n + random.randint((70, 20, 5)[axes - 1]) for n in taps]
        name, arguments, options = [
            ("MaxPool", window, {"dilation": random.randint(1, 3), "ceil_mode": ceil_mode}),
            ("AvgPool", window, {"count_include_pad": includes, "ceil_mode": ceil_mode}),
            ("AdaptiveMaxPool", [taps], {}),
            ("AdaptiveAvgPool", [taps], {}),
        ][random.choice([0, 0, 1, 1, 2, 3])]
        module = getattr(nn, f"{name}{axes}d")(*arguments, **options)
        require_agreement(module, (2, random.randint(1, 12), *lengths), random, channels_last)


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate"])
def test_padding(mode):
    random = np.random.RandomState(0)
    for _ in range(100):
        axes = random.randint(1, 6 if mode == "constant" else 4)
        margins = draw(random, 2 * axes, -2, -1, 0, 1, 2, 4)
        module = nn.Identity()
        module.forward = lambda x, margins=margins: nn.functional.pad(x, margins, mode)
        require_agreement(
            module, (2, 2, *draw(random, axes - 1, 5, 6), random.randint(5, 30)), random
        )
