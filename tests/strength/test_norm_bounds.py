"""The norms' allowed errors admit Welford's method, which the formulas do not use."""

import numpy as np
import pytest

from conformance import corpus
from spec_ref.kernels.host import OracleKernels
from tests.running import failures, with_kernels

LANES = 256


def welford(rows):
    """In float32. Each lane takes its values one by one, and then the lanes are merged in pairs."""
    count, mean, squares = np.zeros((3, len(rows), LANES), np.float32)
    for start in range(0, rows.shape[1], LANES):
        values = rows[:, start : start + LANES]
        live = np.s_[:, : values.shape[1]]
        count[live] += 1
        change = values - mean[live]
        mean[live] += change / count[live]
        squares[live] += change * (values - mean[live])
    while count.shape[1] > 1:
        (a, b), change = np.hsplit(count, 2), np.subtract(*np.hsplit(mean, 2)[::-1])
        count, share = a + b, b / np.maximum(a + b, 1)
        squares = np.add(*np.hsplit(squares, 2)) + change * change * a * share
        mean = np.hsplit(mean, 2)[0] + change * share
    return mean, squares / count


class Welford(OracleKernels):
    def group_norm(self, x, weight, bias, groups, eps, centred):
        rows = x.reshape(len(x) * groups, -1)
        mean, variance = welford(rows)
        scale = 1 / np.sqrt(variance + np.float32(eps))
        z = (rows * scale - mean * scale).reshape(x.shape)
        return (z.copy() if weight is None else z * weight[:, None] + bias[:, None]), (z, 1 / scale)


@pytest.mark.parametrize("layer", ["LayerNorm", "GroupNorm"])
def test_welfords_method_with_a_scale_and_a_shift_passes(layer, tmp_path):
    clauses = ("normalization.large-mean*", "*.sweep-options*-float32", "*.worked*-float32")
    cases = [case for clause in clauses for case in corpus.matching(f"{layer}.forward-{clause}")]
    assert len(cases) > 5
    assert list(failures(with_kernels(Welford), cases, tmp_path)) == []
