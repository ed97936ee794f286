"""Recording reports in docs/data, and checking the data against later runs."""

import json
import shutil

import pytest

from tools import results

# A case is its clause, kind, profile and status.
VALUES = ("norm.values", "behaviour", "core", "passed")
RUNNING = ("norm.running", "behaviour", "core", "known")
TIMED = ("speed.relu", "performance", "activation", "not run")
RELU = ("relu.values", "behaviour", "activation", "passed")
VERDICTS = {"core": "nonconformant", "activation": "not run", "distributed": "not run"}


def save(run, cases, verdicts, **fields):
    keys = ("clause", "kind", "profile", "status")
    report = {
        "complete": True,
        "corpus_hash": "abc",
        "backend": {"device_name": f"{run} 1.0+cpu"},
        "verdicts": verdicts,
        "cases": [{"id": f"{c[0]}-{c[3]}", **dict(zip(keys, c, strict=True))} for c in cases],
    }
    (results.REPORTS / run).mkdir(parents=True, exist_ok=True)
    (results.REPORTS / run / "report.json").write_text(json.dumps(report | fields))


def save_runs(*cases, **verdicts):
    for framework in results.FRAMEWORKS:
        save(framework, cases, VERDICTS | verdicts)
    on_ranks = [("global.norm", "distributed", "distributed", "passed")]
    save("oneflow-ranks", on_ranks, {"core": "not run", "distributed": "conformant"})


@pytest.fixture(autouse=True)
def recorded(tmp_path, monkeypatch):
    monkeypatch.setattr(results, "DATA", shutil.copytree(results.DATA, tmp_path / "data"))
    monkeypatch.setattr(results, "REPORTS", tmp_path / "reports")
    save_runs(VALUES, RUNNING, TIMED)
    assert results.main([]) == 0


def test_the_record_has_the_clauses_and_profiles_that_ran():
    assert results.load("witnesses") == {
        "frameworks": {name: f"{name} 1.0" for name in ("oneflow", "torch", "onnxruntime")},
        "clauses": {
            "global.norm": {"oneflow": "all"},
            "norm.running": {"oneflow": "none", "torch": "none", "onnxruntime": "none"},
            "norm.values": {"oneflow": "all", "torch": "all", "onnxruntime": "all"},
        },
    }
    oneflow = results.load("results")["oneflow"]
    assert list(oneflow) == ["corpus_hash", "core", "distributed"]
    assert list(oneflow["core"].values()) == ["nonconformant", 1, 0, 1, 0]


def test_a_witness_with_only_kernels_speaks_only_for_those():
    others = [
        ("norm.rank", "behaviour", "core", "inherited"),
        ("norm.gradients", "behaviour", "core", "unsupported"),
        ("module.call", "behaviour", "core", "passed"),
        ("crop.values", "behaviour", "core", "passed"),
    ]
    backend = {"device_name": "ONNX Runtime 1.2, CPUExecutionProvider"}
    save("onnxruntime", [VALUES, (*VALUES[:3], "inherited"), *others], VERDICTS, backend=backend)
    assert results.main([]) == 0
    witnesses = results.load("witnesses")
    assert witnesses["frameworks"]["onnxruntime"] == "ONNX Runtime 1.2"
    testimony = {c: w["onnxruntime"] for c, w in witnesses["clauses"].items() if "onnxruntime" in w}
    assert testimony == {"norm.values": "all"}


def test_inference_counts_the_cases_that_it_shares_with_other_profiles():
    cases = [
        {"clause": "norm.values", "kind": "behaviour", "profile": "core", "status": "passed"} | more
        for more in ({"id": "forward", "inference": True}, {"id": "backward", "inference": False})
    ]
    report = {"corpus_hash": "abc", "cases": cases, "verdicts": {"core": "", "inference": ""}}
    found = results.results_of(report)
    assert (found["core"]["passed"], found["inference"]["passed"]) == (2, 1)


@pytest.mark.parametrize(
    ("forward", "backward", "word"),
    [
        ("passed", "passed", "yes"),
        ("passed", "unsupported", "forward"),
        ("passed", "known", "1 of 2"),
        ("unsupported", "passed", "1 of 2"),
        ("inherited", "inherited", "inherited"),
        ("inherited", "unsupported", "no"),
    ],
)
def test_an_entrys_support_follows_from_the_cases_about_its_results(forward, backward, word):
    statuses = {
        "GRU.forward-gru.worked-one-step-float32": forward,
        "GRU.forward-gru.worked-backward-one-step-float32": backward,
        "GRU.forward-gru.worked-one-step-float16": "unsupported",
        "GRU.__init__-member.signature": "known",
    }
    cases = [{"id": id, "status": status} for id, status in statuses.items()]
    assert results.support_of({"cases": cases})["GRU"] == word


def test_a_backend_without_reports_keeps_its_record():
    before = results.load("witnesses"), results.load("results")
    shutil.rmtree(results.REPORTS / "torch")
    assert results.main([]) == 0
    assert (results.load("witnesses"), results.load("results")) == before
    assert "numba" in before[1]


def test_new_cases_clauses_and_profiles_only_get_a_hint(capsys):
    save_runs(VALUES, (*VALUES[:3], "unsupported"), RUNNING, TIMED, RELU, activation="partial")
    assert results.main(["--check"]) == 0
    assert "Not recorded yet: relu.values\n" in capsys.readouterr().out
    assert results.main([]) == 0
    assert results.load("results")["torch"]["activation"]["verdict"] == "partial"


@pytest.mark.parametrize(
    ("cases", "core", "says"),
    [
        (
            [(*VALUES[:3], "known"), RUNNING],
            "nonconformant",
            "'all', but the run gave 'none'",
        ),
        ([RUNNING], "nonconformant", "norm.values no longer exists"),
        ([VALUES, RUNNING], "partial", "core is recorded as 'nonconformant', but is 'partial'"),
    ],
)
def test_a_contradiction_fails_the_check(capsys, cases, core, says):
    save_runs(*cases, core=core)
    assert results.main(["--check"]) == 1
    assert says in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [[], ["--check"]])
@pytest.mark.parametrize(
    ("cases", "fields", "says"),
    [
        ([VALUES], {"complete": False}, "did not finish"),
        ([VALUES], {"corpus_hash": "other"}, "are of different cases"),
        ([VALUES, (*RUNNING[:3], "not run")], {}, "was filtered"),
    ],
)
def test_an_unusable_report_is_refused(capsys, arguments, cases, fields, says):
    save("oneflow", cases, VERDICTS, **fields)
    assert results.main(arguments) == 1
    assert says in capsys.readouterr().err
