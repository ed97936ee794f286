"""The hash follows the cases, their expected values and their bounds, and nothing else."""

import shutil

import pytest

from conformance import corpus
from conformance.corpus import hashing, transcripts
from conformance.expected import quantization
from spec_ref.kernels import crop_mirror_normalize, observer
from tests.running import ROOT, python, run_python

# A hash of some cases of one profile, which the real one takes a minute for.
SOME = """
from conformance.corpus import transcripts
own = transcripts.cases_in
transcripts.cases_in = lambda profiles: [c for c in own(profiles) if "crop.values" in c.id]
print(transcripts.hashes(["core"], transcripts.of_profiles(["core"])))
"""


@pytest.mark.parametrize(
    ("module", "name", "value", "pattern"),
    [
        (crop_mirror_normalize, "inverse_std", lambda crop: 1.001, "*crop.values-odd"),
        (
            observer,
            "_blend",
            lambda old, new, momentum: new,
            "*observer.sweep-options-affine-float32",
        ),
        (quantization, "QUOTIENT_ROUNDINGS", 10**6, "Quantization*quantize.sizes-aligned-float32"),
    ],
)
def test_another_oracle_or_bound_changes_what_a_case_expects(
    module, name, value, pattern, monkeypatch
):
    (case,) = corpus.matching(pattern)
    before = transcripts.transcript(case.id)
    assert transcripts.transcript(case.id) == before
    monkeypatch.setattr(module, name, value)
    assert transcripts.transcript(case.id).expectations != before.expectations


def test_only_an_edit_that_changes_a_case_changes_the_hash(tmp_path):
    for package in ("conformance", "spec_ref"):
        shutil.copytree(
            ROOT / package, tmp_path / package, ignore=shutil.ignore_patterns("__pycache__")
        )

    def after(file, old, new):
        path = tmp_path / file
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        code = SOME + "from conformance.corpus import hashing; print(hashing.sources_hash())"
        status, output, errors = python("-B", "-c", code, cwd=tmp_path)
        assert status == 0, errors
        return output.splitlines()

    first, sources = after("conformance/plugin.py", "SUITE =", "# A comment.\nSUITE =")
    assert sources == hashing.sources_hash()
    renamed = after("spec_ref/kernels/crop_mirror_normalize.py", "normalized", "scaled")
    assert renamed[0] == first and renamed[1] != sources
    assert after("conformance/numerics/tolerances.py", "1.5 * float", "1.6 * float")[0] != first


def test_a_new_profile_leaves_the_default_hash_alone():
    assert corpus.fingerprint() == corpus.fingerprint(corpus.chosen_profiles([]))
    assert corpus.fingerprint(corpus.chosen_profiles(["all"])) != corpus.fingerprint()


@pytest.mark.parametrize(
    "pattern",
    ["coin-flip.seed", "global.reader-broadcast", "Conv2d.*-layer.*", "module.ha[sn]*"],
)
def test_unseeded_draws_addresses_and_counters_stay_out_of_it(pattern):
    ids = [case.id for case in corpus.matching(pattern)]
    code = f"from conformance.corpus.transcripts import *; print(*map(transcript, {ids}))"
    for id in ids:
        transcripts.transcript(id)
    assert ids and run_python(code).strip() == " ".join(str(transcripts.transcript(i)) for i in ids)
