"""The bound of a matrix product admits any order of summation, and no shorter arithmetic."""

import numpy as np
import pytest

from conformance.numerics.checks import Mismatch
from spec_ref.kernels.floats import BFLOAT16
from tests.matmuls import OPERANDS, SOUND, allowance_used, in_tf32, operands, running_sum


@pytest.mark.parametrize("kind", OPERANDS)
def test_any_order_of_summation_passes(kind):
    for depth in (3, 50, 700):
        a, b = operands(kind, depth)
        for product in SOUND.values():
            assert allowance_used(product(a, b), a, b) < 1


@pytest.mark.parametrize("kind", ["normal", "positive"])
@pytest.mark.parametrize("depth", [4, 64, 768, 3072])
def test_tf32_fails(kind, depth):
    a, b = operands(kind, depth, width=32)
    with pytest.raises(Mismatch):
        allowance_used(in_tf32(a) @ in_tf32(b), a, b)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16])
@pytest.mark.parametrize(("kind", "depth"), [("normal", 4), ("normal", 2048), ("positive", 2048)])
def test_a_sum_in_16_bits_fails_and_one_in_float32_passes(dtype, kind, depth):
    a, b = operands(kind, depth, dtype)
    assert allowance_used(running_sum(a, b).astype(dtype), a, b) < 1
    with pytest.raises(Mismatch):
        allowance_used(running_sum(a, b, dtype), a, b)
