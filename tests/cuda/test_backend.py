"""The CuPy backend, as far as a machine without a GPU can check it."""

import pytest

from tests.running import ROOT, python, quick_run, run_python, run_suite

pytestmark = pytest.mark.cupy

# tests/exhaustive has the other sweeps. The last four here reach the remaining variants.
CASES = (
    "not sweep",
    "sweep-options",
    "crop.sweep-neighbours-nchw-whole",
    "norm-1d.sweep-channels-last-backward-plain-on-device",
    "sweep-channels-last-backward-nearest-4d-channels",
    "sweep-channels-last and on-device and (bilinear or bicubic or trilinear) and not backward",
)


@pytest.mark.slow
def test_each_kernel_variant_of_the_core_conforms():
    run = run_suite("--backend=cupy-emulated", "-k", " or ".join(CASES))
    assert run.status == 0, run.output
    assert set(run.counts) <= {"passed", "inherited"}
    assert all(".sweep-" in id for id in run.left_out)
    assert run.report["kernel_variants"]["all"]
    assert run.report["kernel_variants"]["idle"] == []


def test_the_kernels_conform_on_the_emulator():
    run = quick_run("--backend=cupy-emulated")
    assert run.report["verdicts"]["performance"] == "not run"
    assert run.report["backend"]["emulated"] is True
    assert "partial (emulated)" in run.output


def test_the_networks_train_on_the_emulator():
    run = run_suite("--backend=cupy-emulated", "--profile=networks")
    assert (run.status, set(run.counts)) == (0, {"passed"}), run.output


def test_without_a_gpu_there_is_one_message():
    run = run_suite("--backend=cupy", env={"CUDA_VISIBLE_DEVICES": "-1"})
    assert run.status == pytest.ExitCode.USAGE_ERROR
    (message,) = run.output.strip().splitlines()
    assert "CuPy finds no usable GPU" in message
    assert "--backend=cupy-emulated" in message


@pytest.mark.slow
def test_the_launchers_read_each_signature_as_the_compiler_does():
    checked = run_python("""
from spec_ref_cupy import device, launcher, sources
from spec_ref_cupy_emulated.device_memory import DeviceMemory
from spec_ref_cupy_emulated.emulator import EmulatedKernel

for variant in launcher.VARIANTS:
    compiled = EmulatedKernel(sources.program(variant.file), variant.expression, DeviceMemory())
    read = [8 if p.is_pointer else p.dtype.itemsize for p in variant.parameters]
    assert read == compiled.parameter_sizes, variant.expression
    print(variant.expression)
""")
    assert len(checked.splitlines()) > 100


def test_the_emulator_cannot_come_after_cupy():
    said = run_python("""
import cupy, spec_ref
try:
    spec_ref.load_backend("cupy-emulated")
except spec_ref.BackendUnavailable as error:
    print(error)
""")
    assert "before" in said


@pytest.mark.parametrize("marks", ["", pytest.param("slow", marks=pytest.mark.slow)])
def test_what_needs_the_emulator_as_its_gpu(marks):
    folder = ROOT / "tests" / "cuda" / "emulated"
    status, output, errors = python("-m", "pytest", "-q", "-m", marks, folder)
    assert status == 0, output + errors
