"""Sums of thousands of products pass in any order."""

import pytest

from tests.matmuls import OPERANDS, SOUND, allowance_used, operands


@pytest.mark.parametrize("kind", OPERANDS)
@pytest.mark.parametrize("depth", [2048, 4608, 16_385])
def test_any_order_of_summation_passes(kind, depth):
    a, b = operands(kind, depth)
    for product in SOUND.values():
        assert allowance_used(product(a, b), a, b) < 1
