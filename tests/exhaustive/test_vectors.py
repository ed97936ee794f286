"""Correct kernels pass the whole export."""

import pytest

from conformance.starter import Kernels
from tests.kit.simulator import simulate
from tests.running import command
from tests.strength import variants


@pytest.mark.parametrize(
    ("kernels", "profile"), [(Kernels, ["--profile=all"]), (variants.Fused, [])]
)
def test_right_kernels_pass_every_vector(kernels, profile, tmp_path):
    assert command("export", ".", *profile, cwd=tmp_path)[0] == 0
    simulate(tmp_path, kernels())
    status, output = command("check", ".", cwd=tmp_path)
    assert status == 0, output
