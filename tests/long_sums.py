"""Sums of many equal terms, whose rounding errors pile up instead of cancelling.

The answers are products, so the oracle is held to them like any backend. float64 is the hard case,
as there is no wider type to add in.
"""

import math

import numpy as np
import pytest

import spec_ref as flow
from conformance.numerics.tolerances import Expected, compare, storage, summation

TERMS = np.array([1, 0.1, 1 / 3, 0.7])


def filled(batch, *plane, device):
    """Each channel has one of the terms throughout."""
    values = np.broadcast_to(TERMS.reshape(-1, *[1] * len(plane)), (batch, len(TERMS), *plane))
    return flow.tensor(values.copy(), device=device)


def expect(tensor, due, count):
    allowed = summation("float64", count) * due + storage("float64", due)
    compare(tensor.numpy().ravel(), Expected(due, allowed))


def pooling(device, *plane):
    y = flow.nn.Upsample((1,) * len(plane), mode="area")(filled(1, *plane, device=device))
    expect(y, TERMS, math.prod(plane))


def spreading(device, mode, *plane):
    x = filled(1, *[1] * len(plane), device=device).requires_grad_()
    flow.nn.Upsample(plane, mode=mode)(x).backward(filled(1, *plane, device=device))
    expect(x.grad, TERMS * math.prod(plane), math.prod(plane))


def normalizing(device, batch, length):
    norm = flow.nn.InstanceNorm1d(len(TERMS), 0, 1.0, affine=True, track_running_stats=True)
    norm.double().to(device)
    # Half of each plane is 0 and half twice the term, which is then its mean and its deviation.
    signs, count = np.resize([-1, 1], (batch, 1, length)), batch * length
    x, dy = (flow.tensor((signs + 1) * TERMS[:, None], device=device) for _ in range(2))
    norm(x).backward(dy)
    expect(norm.running_mean, TERMS, count)
    expect(norm.running_var, TERMS**2 * length / (length - 1), count)
    expect(norm.weight.grad, TERMS * count, count)
    expect(norm.bias.grad, TERMS * count, count)


def adding(device, batch, length):
    expect(filled(batch, length, device=device).sum((0, 2)), TERMS * batch * length, batch * length)


@np.errstate(invalid="ignore")
def keeping_infinity(device):
    values = np.ones((1, 3, 5000))
    values[0, :, 70], values[0, 2, 4000] = (np.inf, -np.inf, np.inf), -np.inf
    x, due = flow.tensor(values, device=device), [np.inf, -np.inf, np.nan]
    norm = flow.nn.InstanceNorm1d(3, affine=True).double().to(device)
    norm(flow.ones(1, 3, 5000).double().to(device)).backward(x)
    for result in (flow.nn.Upsample(1, mode="area")(x), x.sum((0, 2)), norm.bias.grad):
        np.testing.assert_array_equal(result.numpy().ravel(), due)


CASES = [
    (pooling, 320, 1),
    (pooling, 1, 320),
    (pooling, 64, 64),
    (pooling, 700, 700),
    (pooling, 20, 20, 1),
    (pooling, 30, 30, 30),
    (pooling, 20_000),
    (spreading, "nearest", 3000, 2),
    (spreading, "bilinear", 2, 3000),
    (spreading, "bicubic", 400, 400),
    (spreading, "linear", 20_000),
    (normalizing, 3000, 2),
    (normalizing, 100_000, 2),
    (normalizing, 1, 1024),
    (normalizing, 1, 2_000_000),
    (adding, 500_000, 1),
    (adding, 1, 500_000),
    (keeping_infinity,),
]

each_long_sum = pytest.mark.parametrize(
    "check",
    [lambda device, case=case: case[0](device, *case[1:]) for case in CASES],
    ids=["-".join(map(str, (check.__name__, *arguments))) for check, *arguments in CASES],
)
