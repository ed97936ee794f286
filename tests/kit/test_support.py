"""What a backend that does part of the work may claim. tests/exhaustive has the whole runs."""

import json

import jsonschema
import pytest

import spec_ref
from conformance import corpus
from conformance.corpus.requirements import requirements, selected_cells
from conformance.harness.execution import run_case
from conformance.model.cells import Cell
from conformance.model.outcome import Outcome, Status
from conformance.report import document, support, triage
from conformance.report.ledger import Ledger
from conformance.runner import preflight
from tests.kit import partial
from tests.running import run_suite, with_classes

SELECTION = "resample/bilinear+nearest/2d/forward/float32+bfloat16"


@pytest.fixture
def judged(tmp_path):
    def ledger_of(backend, is_run, profiles=(), required=(), others=Status.NOT_RUN):
        """The cases that are not run are given the status `others`, to save time."""
        preflight.check_copies(backend)
        description, profiles = preflight.describe(backend), corpus.chosen_profiles(profiles)
        ledger = Ledger(description, {}, profiles, requirements(required))
        for case in ledger.cases.values():
            ledger.record(
                case, run_case(backend, case, tmp_path) if is_run(case) else Outcome(others)
            )
        return ledger

    return ledger_of


def matching(*patterns):
    return lambda case: any(map(case.matches, patterns))


def words(ledger):
    return {
        cell.name.removesuffix("/contiguous"): w for cell, w in support.verdicts(ledger).items()
    }


@pytest.mark.slow
def test_a_backend_without_kernels_is_conformant_in_nothing(judged):
    ledger = judged(
        partial.empty(),
        lambda case: case.dtype == "float32" and not (case.is_timed or ".sweep-s" in case.id),
    )
    report = document.of(ledger, complete=True)
    jsonschema.validate(report, json.loads(document.SCHEMA.read_bytes()))
    assert {case["status"] for case in report["cases"]} == {"inherited", "unsupported", "not run"}
    assert {cell["verdict"] for cell in report["support"]} == {"unsupported", "not run"}
    assert set(report["verdicts"].values()) == {"not run"}
    assert {w for own in report["class_verdicts"].values() for w in own.values()} == {"not run"}


def test_each_cell_has_a_verdict_of_its_own(judged):
    def is_run(case):
        variants = {cell.variant for cell in case.cells}
        is_long = case.matches("*-resample.sweep-s*") or case.matches("*-neighbours-*")
        return (
            "bicubic-2d" in variants
            or case.clause.backward
            or ("bilinear-2d" in variants and not is_long)
        )

    required = [SELECTION, "resample/bicubic/forward"]
    ledger = judged(partial.without_bicubic(), is_run, ["core"], required, others=Status.PASSED)
    found = words(ledger)
    assert found["resample/bilinear-2d/forward/float32"] == "conformant"
    assert found["resample/bicubic-2d/forward/float32"] == "unsupported"
    assert found["resample/bilinear-2d/backward/float32"] == "unsupported"
    assert support.shortfalls(ledger) == {
        SELECTION: {
            f"resample/{v}-2d/forward/bfloat16/contiguous": "not run"
            for v in ("bilinear", "nearest")
        },
        required[1]: {"resample/bicubic-2d/forward/float32/contiguous": "unsupported"},
    }
    assert ledger.verdicts()["inference"] == "partial"


def test_a_wrong_gradient_leaves_the_forward_cells_and_inference(judged):
    is_run = matching("*-resample.gradients-bilinear-*", "*-resample.linear-worked*")
    ledger = judged(partial.wrong_gradient(), is_run, ["core"], others=Status.PASSED)
    assert words(ledger)["resample/bilinear-2d/backward/float32"] == "nonconformant"
    assert words(ledger)["resample/bilinear-2d/forward/float32"] == "conformant"
    assert [ledger.verdicts()[p] for p in ("core", "inference")] == ["nonconformant", "conformant"]


def test_a_cell_is_not_earned_by_a_part_of_its_cases(judged):
    backend = partial.forward_only()
    only_companions = judged(backend, matching("upsampling-2d.*"), ["companions"])
    filtered = judged(backend, matching("resample.linear"), ["core"])
    for ledger in (only_companions, filtered):
        assert "conformant" not in words(ledger).values()
        assert ledger.verdicts()["inference"] != "conformant"


def test_a_case_that_a_backend_declines_keeps_its_cells_from_being_conformant():
    backend = preflight.describe(spec_ref.load_backend("reference"))
    ledger = Ledger(backend, {}, ["core"])
    for case in ledger.cases.values():
        is_declined = case.clause.id == "observer.infinity"
        ledger.record(case, Outcome(Status.UNSUPPORTED if is_declined else Status.PASSED))
    assert words(ledger)["observer/affine/forward/float32"] == "partial"


def test_float64_is_optional(judged):
    def needs_it(case):
        return any(dtype == "float64" for _, dtype in case.optional_dtypes)

    ledger = judged(partial.without_float64(), needs_it, others=Status.PASSED)
    verdicts = ledger.verdicts()
    assert ledger.statuses(filter(needs_it, ledger.cases.values())).keys() <= {Status.UNSUPPORTED}
    assert [verdicts[p] for p in ("core", "companions", "float64")] == [
        *["conformant"] * 2,
        "not run",
    ]


def test_a_framework_that_can_store_float64_is_still_judged_on_it(tmp_path):
    class Norm(spec_ref.nn.InstanceNorm2d):
        def double(self):
            return self

    backend = spec_ref.Backend("undeclared", with_classes(InstanceNorm2d=Norm).flow)
    case = corpus.all_cases()["InstanceNorm2d.double-module.cast"]
    assert run_case(backend, case, tmp_path).status is Status.FAILED


def test_what_any_class_has_from_object_is_counted_apart(tmp_path):
    statuses = {
        id: run_case(
            with_classes(), corpus.all_cases()[f"CropMirrorNormalize.{id}"], tmp_path
        ).status
        for id in ("__eq__-module.identity", "__repr__-member.presence", "__repr__-module.repr")
    }
    assert list(statuses.values()) == [Status.INHERITED, Status.INHERITED, Status.PASSED]


def test_inference_has_no_training():
    cases = corpus.cases_in(["inference"])
    assert {case.dtype for case in cases} == {"float32"}
    assert len({case.class_name for case in cases}) == 5
    ids = " ".join(case.id for case in cases)
    assert "sweep-sizes-frozen" in ids and "sweep-on-device-bicubic" in ids
    assert not any(
        word in ids for word in ("-backward-bilinear", "-tracking-float32", "running-update")
    )


def test_a_selection_has_each_combination_that_it_names():
    assert selected_cells("NHWC") == {Cell("crop_mirror_normalize", "nhwc", "forward", "float32")}
    assert len(selected_cells(SELECTION)) == 4


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("inferense", "no profile is named 'inferense'"),
        ("core,", "no profile is named ''"),
        ("resample/bilinaer", "'bilinaer' is not a word"),
        ("resample/bilinear+nearest/3d", "no cell resample/bilinear/3d"),
    ],
)
def test_an_unknown_requirement_is_refused(name, said):
    with pytest.raises(ValueError, match=said):
        requirements([name])


def test_a_requirement_that_is_not_met_fails_a_run_in_which_nothing_failed():
    run = run_suite(
        "--backend=tests.kit.partial:empty",
        "--require=activation",
        "--profile=loss",
        "-k",
        "worked",
        "-n0",
    )
    assert run.status == 1 and "failed" not in run.counts
    assert run.report["required"] == {"activation": {"activation": "not run"}}
    assert "ERROR: --require=activation is not met" in run.output


def test_the_grade_is_the_geometric_mean_of_the_shares():
    ledger = Ledger(preflight.describe(spec_ref.load_backend("reference")), {}, ["performance"])
    for case, share in zip(
        ledger.cases.values(), [{"value": 0.8}, {"value": 0.05}, None], strict=False
    ):
        ledger.record(case, Outcome(Status.PASSED, measurement={"share": share}))
    assert ledger.grades() == {"performance": {"share": pytest.approx(0.2), "workloads": 2}}


@pytest.mark.parametrize(
    ("backend", "patterns", "kernel", "hint"),
    [
        (
            partial.corners_always_aligned,
            ["resample.linear", "resample.sweep-options"],
            "resample_forward",
            "only with align_corners=False",
        ),
        (
            partial.calls_the_oracle,
            ["*-resample.sweep-on-device-area-*", "*-resample.sweep-options-area-*"],
            "resample_forward",
            triage.ON_THE_HOST,
        ),
        (
            partial.past_256_channels,
            ["norm.values", "*.sweep-sizes-*-channels-float32"],
            "instance_norm_forward",
            "only past 256 channels",
        ),
    ],
)
def test_triage_names_the_kernel_and_what_its_failures_share(
    judged, backend, patterns, kernel, hint
):
    ledger = judged(
        backend(), lambda c: matching(*patterns)(c) and c.subject.kernels[0] == kernel, ["core"]
    )
    (group,) = triage.groups(ledger)
    assert group.name == kernel and hint in group.hints and len(group.hints) <= 2
    sizes = [json.loads(ledger.outcomes[id].calls)[-1]["#elements"] for id in group.cases]
    assert sizes[0] == min(sizes)
