"""The comparison of values, and the verdicts."""

import numpy as np
import pytest

from conformance.model.outcome import Status
from conformance.numerics.checks import Mismatch
from conformance.numerics.tolerances import Expected, compare
from conformance.report.verdicts import verdict

NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("got", "due", "allowed"),
    [
        (NAN, 1, 1e30),
        (1, NAN, 1e30),
        (INF, NAN, 1),
        (INF, -INF, 1),
        (3e38, INF, INF),
        (INF, 1, 1),
        (2, 1, NAN),
        (2, 1, INF),
        (1.5, 1, 0.49),
    ],
)
def test_no_allowance_excuses_these(got, due, allowed):
    with pytest.raises(Mismatch):
        compare(np.float32([0, got]), Expected([0, due], allowed))


def test_agreement_returns_the_share_of_the_allowance():
    assert compare(np.float32([NAN, -INF, 1.25]), Expected([NAN, -INF, 1], 0.5)) == 0.5
    assert compare(np.float16([INF]), Expected([1e5], 1)) == 0


def test_shapes_do_not_broadcast():
    with pytest.raises(Mismatch, match="shape"):
        compare(np.zeros((1, 2)), Expected(np.zeros(2)))


def test_the_worst_element_is_the_furthest_beyond_its_own_allowance():
    with pytest.raises(Mismatch) as caught:
        compare(np.float32([110, 2, 1]), Expected([100, 1, 1], np.array([5, 0.1, 0])))
    assert caught.value.lines["worst"] == "element (1,); 2 of 3 elements are wrong"


@pytest.mark.parametrize(
    ("statuses", "word"),
    [
        (["passed", "inherited"], "conformant"),
        (["inherited"], "not run"),
        (["inherited", "unsupported"], "not run"),
        (["passed", "not run"], "partial"),
        (["passed", "unsupported"], "partial"),
        (["passed", "known"], "nonconformant"),
        (["failed", "not run"], "nonconformant"),
        (["unsupported", "not run"], "not run"),
        ([], "not run"),
    ],
)
def test_verdict(statuses, word):
    assert verdict(map(Status, statuses)) == word
