"""Correct kernels pass the whole export."""

from tests.kit.simulator import simulate
from tests.kit.test_vectors import require_a_new_starter_passes
from tests.running import command
from tests.strength import variants


def test_a_new_starter_passes_every_vector(tmp_path):
    assert command("export", "vectors", "--profile=all", cwd=tmp_path)[0] == 0
    require_a_new_starter_passes(tmp_path)


def test_a_correct_variant_passes_the_default_vectors(tmp_path):
    assert command("export", ".", cwd=tmp_path)[0] == 0
    simulate(tmp_path, variants.Fused())
    status, output = command("check", ".", cwd=tmp_path)
    assert status == 0, output
