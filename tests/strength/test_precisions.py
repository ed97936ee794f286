"""Any order of summation passes. TF32 and Winograd pass only where they are declared."""

from dataclasses import replace

import numpy as np
import pytest

from conformance import corpus
from conformance.corpus import programs
from conformance.harness.execution import run_case
from conformance.harness.kit import Kit
from conformance.model.outcome import Status
from conformance.numerics.checks import Mismatch
from conformance.operators.convolution import Convolving
from spec_ref.kernels.host import OracleKernels
from tests.running import with_kernels
from tests.strength import reduced_precision as devices

CONVOLUTIONS = ("convolution", "transposed_convolution")
TF32 = dict.fromkeys(("matmul", *CONVOLUTIONS), ("tf32",))
WINOGRAD = dict.fromkeys(CONVOLUTIONS, ("winograd",))
BOTH = dict.fromkeys(CONVOLUTIONS, ("tf32", "winograd"))
FORWARD = "Conv2d.forward-conv2d.sweep-options-float32"
BACKWARD = "Conv2d.forward-conv2d.sweep-options-backward-float32"


@pytest.fixture
def fails(tmp_path):
    def any_fails(kernels, precisions, *patterns):
        backend = replace(with_kernels(kernels), precisions=precisions)
        cases = [c for c in corpus.all_cases().values() if any(map(c.matches, patterns))]
        outcomes = (run_case(backend, case, tmp_path) for case in cases)
        assert cases
        return next((o.message for o in outcomes if o.status is not Status.PASSED), "")

    return any_fails


def one_call(x, weight, dy=None):
    """A program, as the fuzzer draws one and a replay file holds one."""
    options = {"in_channels": x.shape[1], "out_channels": len(weight), "kernel_size": 3}
    steps = [
        {"do": "assign", "name": "weight", "values": weight.astype(np.float32)},
        {"do": "call", "x": x.astype(np.float32), "dy": dy},
    ]
    options |= {"padding": 1, "bias": False}
    return programs.case_for(
        {"class": "Conv2d", "dtype": "float32", "options": options, "steps": steps}
    )


@pytest.mark.parametrize("kernels", [devices.RunningSum, devices.SplitSum])
@pytest.mark.parametrize(("batch", "inputs", "outputs"), [(1, 512, 2), (1, 2, 512), (512, 2, 2)])
@pytest.mark.parametrize("spread", [0, 0.05, 3])
def test_4608_terms_may_be_added_in_any_order(kernels, batch, inputs, outputs, spread, tmp_path):
    """Without spread the terms are all alike, which is the worst case of a running sum."""
    random = np.random.RandomState(0)
    for mean in (0.1, 0.3, 0.77, 1.01):
        x = random.normal(mean, spread, (batch, inputs, 3, 3))
        weight = random.normal(0.9, spread, (outputs, inputs, 3, 3))
        case = one_call(x, weight, dy={"fill": [mean]})
        outcome = run_case(with_kernels(kernels), case, tmp_path)
        assert outcome.status is Status.PASSED, outcome.message


def test_a_transpose_may_add_up_its_bias_gradient_in_any_order(fails):
    """As oneDNN does. A plain sum may not."""

    class RunningTotal(OracleKernels):
        def sum(self, array, axes):
            shape = [1 if axis in axes else n for axis, n in enumerate(array.shape)]
            terms = np.moveaxis(array, axes, range(-len(axes), 0)).reshape(np.prod(shape), -1)
            return devices.running_sum(terms, 1).reshape(shape)

    assert not fails(RunningTotal, {}, "ConvTranspose2d.*long-sums-backward-float32")
    assert fails(RunningTotal, {}, "sum.*sweep-sums-float64")


@pytest.mark.parametrize("kernels", [devices.Tf32, devices.TruncatedTf32])
@pytest.mark.parametrize(
    ("operator", "case"),
    [
        ("convolution", FORWARD),
        ("convolution", BACKWARD),
        ("convolution", "ConvTranspose2d.*-options-backward-float32"),
        ("transposed_convolution", "ConvTranspose2d.*-options-float32"),
        ("matmul", "matmul.*.sweep-options-float32"),
        ("matmul", "Linear.*.sweep-options-backward-float32"),
    ],
)
def test_tf32_passes_only_in_the_operator_that_declares_it(kernels, operator, case, fails):
    others = {name: names for name, names in (TF32 | BOTH).items() if name != operator}
    assert "elements are wrong" in fails(kernels, others, case)
    assert not fails(kernels, {operator: ["tf32"]}, case)


def test_tf32_passes_on_special_values_and_long_sums(fails):
    patterns = "Conv*2d.*-specials-*float32", "*-conv.long-sums-*-float32"
    assert not fails(devices.TruncatedTf32, TF32, *patterns)


@pytest.mark.parametrize(
    ("kernels", "precisions"),
    [
        (devices.SmallWinograd, WINOGRAD),
        (devices.Winograd, WINOGRAD),
        (devices.Tf32Winograd, BOTH),
    ],
)
def test_winograd_passes_only_where_it_is_declared(kernels, precisions, fails):
    for case in ("Conv2d.*-specials-float32", "Conv2d.*-specials-backward-float32"):
        assert "elements are wrong" in fails(kernels, TF32, case)
        assert not fails(kernels, precisions, case)
    others = "Conv*2d.*-options-*float32", "*neighbours*-3x3-float32", "*-conv.long-sums-*-float32"
    assert not fails(kernels, precisions, *others)


class OffBy(devices.OracleKernels):
    share, taps = 0.0, 3

    def convolution(self, x, weight, *rest):
        y = super().convolution(x, weight, *rest)
        y *= 1 + self.share * (weight.shape[-1] == self.taps)
        return y


@pytest.mark.parametrize(
    ("precisions", "share", "taps"),
    [(TF32, 1e-2, 3), (WINOGRAD, 1e-3, 3), (WINOGRAD, 2e-5, 1), (BOTH, 1e-2, 1)],
)
def test_a_small_fault_still_fails(precisions, share, taps, fails):
    kernels = type("Off", (OffBy,), {"share": share, "taps": taps})
    assert "elements are wrong" in fails(kernels, precisions, FORWARD)


def test_a_lost_tap_still_fails_with_both_declared(fails):
    class LosesATap(devices.Tf32Winograd):
        def filtered(self, x, weight, *rest):
            return super().filtered(x, weight * (np.arange(9) > 0).reshape(3, 3), *rest)

    assert "elements are wrong" in fails(LosesATap, BOTH, FORWARD)
    assert "elements are wrong" in fails(LosesATap, BOTH, BACKWARD)


def test_another_dtype_is_allowed_no_more(fails):
    class SingleForDouble(devices.OracleKernels):
        def convolution(self, x, *rest):
            return super().convolution(x, *rest).astype(np.float32).astype(x.dtype)

    assert "elements are wrong" in fails(SingleForDouble, BOTH, FORWARD.replace("32", "64"))


def test_a_timed_result_is_judged_by_the_precisions_of_its_own_backend(tmp_path):
    case = corpus.cases_by_id()["Conv2d.forward-speed.conv2d-3x3"]
    strict = Kit(with_kernels(devices.Tf32), case, tmp_path)
    workload = Convolving(strict, (2, 4, 8, 8), out_channels=4, kernel_size=3)
    inputs = workload.fresh_inputs()
    outputs = workload.prepare(strict)(*map(strict.tensor, inputs))
    workload.check(strict.on(replace(strict.backend, precisions=TF32)), inputs, outputs)
    with pytest.raises(Mismatch):
        workload.check(strict, inputs, outputs)
