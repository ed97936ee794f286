import codecs

import pytest

from conformance import corpus
from conformance.runner import known_failures
from conformance.runner.known_failures import KnownFailuresError
from spec_ref import errata
from spec_ref_oneflow import release_0_9
from spec_ref_torch import differences
from tests.running import run_suite

DOUBLES = "--backend=tests.runner.doubles:"
ENTRY = '[[known_failure]]\npattern = "{}"\nreason = "{}"\n'
GOOD = "version = 1\n\n" + ENTRY.format("norm.values", "défaut")


def saved(tmp_path, content):
    path = tmp_path / "known.toml"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.mark.parametrize(
    "content",
    [
        GOOD.encode(),
        codecs.BOM_UTF8 + GOOD.encode(),
        GOOD.replace("\n", "\r\n").encode("utf-8-sig"),
        GOOD.replace("\n", "\r").encode(),
        GOOD.encode("utf-16"),
        GOOD.encode("cp1252"),
        GOOD.removeprefix("version = 1").rstrip().encode(),
    ],
    ids=["plain", "bom", "crlf", "cr", "utf-16", "ansi", "bare"],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    assert known_failures.read(saved(tmp_path, content)) == {"norm.values": "défaut"}


@pytest.mark.parametrize(
    ("more", "says"),
    [
        ('[[known_failure]]\npattern = "crop.values\n', "line 7"),
        ("[[known_failure]]\npattern =", "line 7"),
        ('[[known_failure]]\npattern = "crop.values"\n', "line 6: this entry needs a reason"),
        (ENTRY.format("crop.values", " "), "line 6: this entry needs a reason"),
        (ENTRY.format("crop.valeus", "x"), "line 6: 'crop.valeus' matches no clause"),
        (ENTRY.format("norm.values", "x"), "line 6: 'norm.values' is listed twice"),
        (ENTRY.format("crop.values", "x") + "why = 1\n", "line 6: 'why' is unknown"),
        ("[[known_failures]]\n", "line 6: 'known_failures' is unknown"),
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_malformed_file_gets_its_line_number(tmp_path, more, says, newline):
    with pytest.raises(KnownFailuresError, match=f"known.toml.*{says}"):
        known_failures.read(saved(tmp_path, (GOOD + more).replace("\n", newline)))


def test_a_later_version_or_a_missing_file_is_refused(tmp_path):
    with pytest.raises(KnownFailuresError, match="line 1: this suite reads version 1, not 2"):
        known_failures.read(saved(tmp_path, "version = 2\n"))
    with pytest.raises(KnownFailuresError, match=r"absent\.toml cannot be read"):
        known_failures.read(tmp_path / "absent.toml")


def test_a_known_failure_keeps_the_run_green_but_is_no_pass():
    run = run_suite(DOUBLES + "declares_its_fault", "-k", "resample.one-factor-tuple")
    assert (run.status, run.counts) == (0, {"known": 1})
    assert run.report["verdicts"]["core"] == "nonconformant"
    assert "1 of the backend's own" in run.output


def test_an_inherited_erratum_is_counted_apart(tmp_path):
    path = saved(tmp_path, ENTRY.format("resample.one-factor-tuple", "OP-7: as upstream"))
    run = run_suite(DOUBLES + "off_by_one", "-k", "one-factor-tuple", "--known-failures", path)
    (case,) = run.cases("known").values()
    assert case["known_failure"] == {"reason": "OP-7: as upstream", "origin": "erratum"}


def test_an_entry_whose_cases_all_pass_is_an_error(tmp_path):
    path = saved(tmp_path, ENTRY.format("crop.mirror", "mended long ago"))
    run = run_suite("-k", "crop.mirror", "--known-failures", path)
    assert (run.status, run.report["stale_known_failures"]) == (1, ["crop.mirror"])
    assert "every case of the known failure 'crop.mirror' passes" in run.output


def test_an_entry_is_not_judged_on_part_of_its_cases(tmp_path):
    path = saved(tmp_path, ENTRY.format("crop.mirror", "another case fails"))
    assert run_suite("-k", "crop.mirror-worked", "--known-failures", path).status == 0


def test_every_shipped_pattern_matches():
    patterns = [
        *(pattern for erratum in errata.load() for pattern in (*erratum.cases, *erratum.harmful)),
        *release_0_9.DIFFERENCES,
        *differences.MISSING,
        *differences.DIFFERENCES,
        *differences.CPU_DIFFERENCES,
        *differences.WITHOUT_CUDA,
    ]
    assert [pattern for pattern in patterns if not corpus.matching(pattern)] == []
