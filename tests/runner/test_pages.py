"""The suite follows from the pages."""

import re
import shutil

import pytest

from conformance import corpus
from conformance.model.pages import INDEX, PAGES, read_page, read_pages
from conformance.operators import FIVE
from tests.running import ROOT, python

PAGE = "oneflow.nn.InstanceNorm2d.rst"


def test_every_listed_pair_has_behaviour_and_presence():
    listed = {(page.class_name, member) for page in read_pages() for member in page.members}
    of_five = [member for name, member in listed if name in FIVE]
    assert (len(of_five), len(set(of_five))) == (367, 80)
    for kind in ("behaviour", "presence"):
        named = {tuple(case.id.split("-")[0].split(".")) for case in corpus.cases_of_kind(kind)}
        assert listed <= named


def test_every_clause_has_a_sentence():
    clauses = {case.clause.id: case.clause.statement for case in corpus.all_cases().values()}
    assert [id for id, statement in clauses.items() if not statement.endswith(".")] == []


def test_a_member_or_an_entry_without_a_clause_fails_collection(tmp_path):
    shutil.copytree(ROOT / "conformance", tmp_path / "conformance")
    shutil.copytree(ROOT / "spec_ref", tmp_path / "spec_ref")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    page = tmp_path / "conformance" / "pages" / PAGE
    listed = "~InstanceNorm2d.zero_grad"
    page.write_text(page.read_text().replace(listed, f"{listed}\n      ~InstanceNorm2d.levitate"))
    index = page.with_name(INDEX.name)
    index.write_text(index.read_text().replace("   GRU\n", "   GRU\n   utils.Levitation\n"))
    # Without a report, which would first find the hash of the edited suite.
    status, output, _ = python("-m", "pytest", "conformance", "-n0", cwd=tmp_path)
    assert status != 0
    assert f"InstanceNorm2d.levitate, listed in {PAGE}, has no clause" in output
    assert "Levitation, listed in oneflow.nn.rst, has no clause" in output
    assert not re.search(r"\d passed", output)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("   ", "\t"),
        lambda text: text.replace("   ", "  ").replace("\n", " \n"),
    ],
)
def test_a_page_reads_the_same_however_it_was_saved(tmp_path, resave):
    (tmp_path / PAGE).write_bytes(resave((PAGES / PAGE).read_text()).encode())
    assert read_page(tmp_path / PAGE)[1:] == read_page(PAGES / PAGE)[1:]


def test_an_unreadable_entry_is_an_error(tmp_path):
    (tmp_path / PAGE).write_text(".. autoclass:: A\n\n   .. autosummary::\n\n      ~A.b c\n")
    with pytest.raises(ValueError, match="line 5"):
        read_page(tmp_path / PAGE)
