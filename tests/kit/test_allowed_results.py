"""Where a factor leaves every length unchanged, a backend may copy or follow the formula."""

import numpy as np
import pytest

from conformance.corpus import programs
from conformance.harness.execution import run_case
from conformance.model.outcome import Status
from spec_ref import nn
from tests.running import with_classes

SHAPE = 2, 1, 2, 1, 3
VARIED = np.arange(12, dtype=np.float32).reshape(SHAPE)
# The copy and the formula agree on these, so the output cannot show which one a backend took.
CONSTANT = [np.zeros(SHAPE, np.float32), np.full(SHAPE, 1.5, np.float32)]


def mixture(output, gradient):
    """An Upsample whose output and gradient each have this share of the copy's."""

    class Upsample(nn.Upsample):
        def forward(self, x):
            formula = super().forward(x)
            y, source = (share * x + (1 - share) * formula for share in (output, gradient))
            return y.detach() + (source - source.detach())

    return Upsample


def outcome_of(layer, x, scratch):
    program = {
        "class": "upsample",
        "dtype": "float32",
        "options": {"mode": "trilinear", "scale_factor": 1.25, "align_corners": False},
        "steps": [{"do": "call", "x": x, "dy": {"seed": 0}, "twice": True}],
    }
    return run_case(with_classes(Upsample=layer), programs.case_for(program), scratch)


@pytest.mark.parametrize("x", [VARIED, *CONSTANT])
@pytest.mark.parametrize("share", [0, 1], ids=["formula", "copy"])
def test_either_way_passes_with_its_own_gradient(share, x, tmp_path):
    outcome = outcome_of(mixture(share, share), x, tmp_path)
    assert outcome.status is Status.PASSED, outcome.message


@pytest.mark.parametrize(
    ("output", "gradient", "x"), [(0, 1, VARIED), (1, 0, VARIED), *((0, 0.5, x) for x in CONSTANT)]
)
def test_a_gradient_that_belongs_to_no_fitting_way_fails(output, gradient, x, tmp_path):
    outcome = outcome_of(mixture(output, gradient), x, tmp_path)
    assert outcome.status is Status.FAILED and "output:   dx" in outcome.message
