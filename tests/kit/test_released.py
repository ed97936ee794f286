"""What 0.1.0 released stays as it was: its cases, and the backends that were written against it."""

from pathlib import Path

import pytest

from conformance import corpus
from conformance.corpus.transcripts import transcript
from tests.running import run_suite

STORED = Path(__file__).with_name("stored")
STORED_STARTER = STORED / "starter-0.1.0"
LINES = (STORED / "cases-0.1.0.tsv").read_text(encoding="utf-8").splitlines()
RELEASED = {id: rest for id, *rest in (line.split("\t") for line in LINES[1:])}


@pytest.mark.parametrize("profile", sorted({profile for _, profile, _ in RELEASED.values()}))
def test_no_released_case_goes_or_changes(profile):
    cases = corpus.all_cases()
    for id, (clause, own_profile, inputs) in RELEASED.items():
        if own_profile == profile:
            assert (cases[id].clause.id, cases[id].profile) == (clause, profile), id
            assert transcript(id).inputs.startswith(inputs), f"the inputs of {id} have changed"


def test_no_new_class_enters_a_released_profile():
    released = {id.partition(".")[0] for id in RELEASED}
    assert {case.class_name for case in corpus.cases_in(corpus.chosen_profiles([]))} == released


def test_the_stored_starter_passes_unchanged():
    """tests/exhaustive gives it the whole default run."""
    words = "not (sweep or module. or float16 or float64) or sweep-options and not bfloat16"
    selection = ("-m", "not perf", "-k", words)
    run = run_suite("--backend=stored", *selection, env={"PYTHONPATH": str(STORED_STARTER)})
    assert run.status == 0, run.output
    assert set(run.counts) == {"passed", "inherited"} and run.counts["passed"] > 1000
