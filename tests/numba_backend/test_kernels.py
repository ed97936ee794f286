"""The Numba kernels, beyond the suite's cases."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spec_ref as flow
from conformance.expected import crop_mirror_normalize, resample
from conformance.expected.instance_norm import Normalization
from conformance.numerics.tolerances import compare
from tests.long_sums import each_long_sum
from tests.numba_backend.values import GUARDED_BUFFERS, RANDOM, dtypes, normal, seeded, there
from tests.running import quick_run, run_python, run_suite

pytestmark = pytest.mark.numba


def test_the_behaviour_conforms():
    run = quick_run("--backend=numba", "-m", "not perf")
    assert "OFRecordReader.forward-reader.cut-short-one-byte-short" in run.cases("passed")


@seeded
@given(st.data(), dtypes, st.integers(1, 3), st.integers(1, 20), st.booleans())
def test_resampling_any_geometry(data, dtype, rank, planes, aligned):
    lengths = st.tuples(*[st.integers(1, (300, 70, 14)[rank - 1])] * rank)
    smooth = [["linear"], ["bilinear", "bicubic"], ["trilinear"]][rank - 1]
    mode = data.draw(st.sampled_from(["nearest", "area", *smooth]))
    options = {
        "size": data.draw(lengths),
        "mode": mode,
        "align_corners": aligned if mode in smooth else None,
    }
    x = normal((1, planes, *data.draw(lengths)), dtype)
    tensor, axes = there(x, requires_grad=True), resample.axes_for(x.shape, **options)
    y = flow.nn.Upsample(**options)(tensor)
    compare(y.numpy(), resample.forward(x, axes))
    y.backward(there(dy := normal(y.shape, dtype)))
    compare(tensor.grad.numpy(), resample.backward(dy, axes))


@seeded
@given(dtypes, st.integers(1, 40), st.integers(1, 70) | st.integers(1000, 4200))
def test_norm_any_length(dtype, channels, length):
    x, dy = normal((2, 2, channels, 1, length), dtype)
    tensor, due = there(x, requires_grad=True), Normalization(x)
    y = flow.nn.InstanceNorm2d(channels)(tensor)
    y.backward(there(dy))
    compare(y.numpy(), due.y)
    compare(tensor.grad.numpy(), due.gradients(dy)[0])


@seeded
@given(dtypes, st.integers(1, 35), st.booleans(), st.sampled_from(["NCHW", "NHWC"]))
def test_crop_any_width(dtype, width, gray, layout):
    images = RANDOM.randint(0, 256, (2, 3, 35, 1 if gray else 3), np.uint8)
    mirror, mean = np.int8([0, 1]), [9.0] if gray else [9.0, 99.0, 199.0]
    options = {"color_space": "GRAY" if gray else "RGB", "output_layout": layout, "mean": mean}
    options |= {"crop_h": 2, "crop_w": width, "std": mean}
    crop = flow.nn.CropMirrorNormalize(**options, output_dtype=getattr(flow, dtype))
    due = crop_mirror_normalize.forward(images, mirror, dtype, **options)
    compare(crop(there(images), there(mirror)).numpy(), due)


@pytest.mark.parametrize("size", [1e-25, 1e20, 3e38])
def test_a_variance_beyond_float32_is_no_obstacle(size):
    x = there(np.float32([[[[size, -size] * 9]]]))
    np.testing.assert_allclose(flow.nn.InstanceNorm2d(1, eps=0)(x).numpy(), [[[[1, -1] * 9]]], 1e-6)


def test_long_sums_do_not_drift():
    x = (RANDOM.standard_normal((1, 1, 2048, 2048)) + 1000).astype(np.float32)
    y = flow.nn.InstanceNorm2d(1)(there(x))
    np.testing.assert_allclose(y.numpy(), Normalization(x).y.values, atol=2e-6)
    mean = flow.nn.Upsample(1, mode="area")(there(x.reshape(1, 1, -1)))
    assert mean.item() == pytest.approx(x.mean(dtype=float), rel=2e-7)


def test_no_kernel_touches_memory_past_an_array():
    printed = run_python(f"""{GUARDED_BUFFERS}
for dtype in (flow.float16, flow.float32):
    for n in range(1, 42):
        x = flow.ones(1, 3, 3, n, dtype=dtype, device="numba").clone().detach().requires_grad_()
        layers = [flow.nn.Upsample((h, w), mode="bicubic") for h in (2, 7) for w in (n, 43 - n)]
        for layer in (flow.nn.InstanceNorm2d(3), *layers):
            y = layer(x)
            y.backward(y.detach().clone())
        observer = flow.nn.MovingAverageMinMaxObserver().to("numba", dtype)
        observer(x, flow.tensor([0], device="numba"))
        for space, channels in (("GRAY", 1), ("RGB", 3)):
            images = flow.ones(1, 2, n, channels, dtype=flow.uint8, device="numba").clone()
            for layout, flip in (("NCHW", 0), ("NCHW", 1), ("NHWC", 0), ("NHWC", 1)):
                crop = flow.nn.CropMirrorNormalize(space, layout, output_dtype=dtype)
                crop(images, flow.tensor([flip], dtype=flow.int8, device="numba"))
    for shape, sizes in [
        *(((planes, 1, 2, 3), [(1, 1), (3, 3)]) for planes in (7, 8, 9, 32, 33)),
        ((1, 2, 40, 333), [(3, 9), (1, 1), (50, 200)]),
        ((1, 2, 700, 3), [(333, 1)]),
        ((1, 2, 1, 33_001), [(1, 5), (1, 9_001), (1, 70_001)]),
    ]:
        x = flow.ones(*shape, dtype=dtype, device="numba").clone().detach().requires_grad_()
        modes = "nearest", "bilinear", "area"
        layers = [flow.nn.Upsample(size, mode=mode) for size in sizes for mode in modes]
        for layer in (flow.nn.InstanceNorm2d(shape[1]), *layers):
            y = layer(x)
            y.backward(y.detach().clone())
print("untouched")
""")
    assert printed == "untouched\n"


@pytest.mark.parametrize("cpu", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["host", "generic"])
def test_16_bit_floats_convert_as_in_numpy_with_or_without_instructions_for_it(cpu):
    printed = run_python(
        """
import numba, numpy as np
from spec_ref_numba.half import FORMATS
from spec_ref_numba.simd import load, pointer, store

def bits(array):
    return array.view(FORMATS[array.dtype].bits) if array.itemsize == 2 else array

@numba.njit
def convert(target, source):
    for at in range(0, len(source), 8):
        store(pointer(target), at, load(pointer(source), at))

np.seterr(all="ignore")
nans = np.uint32([0x7F800001, 0x7FFFFFFF, 0xFF800001, 0xFFFFFFFF] * 2).view("f4")
for half in FORMATS:
    halves = np.arange(2**16, dtype=np.uint16).view(half)
    ties = ((halves.astype("f8") + np.roll(halves, 1).astype("f8")) / 2).astype("f4")
    near = [np.nextafter(ties, 0), ties * 1.0003, ties * 1e-3, ties * 9]
    singles = np.concatenate([ties, *near, nans])
    for source, dtype in ((halves, "f4"), (singles, half), (halves.astype("f8"), half)):
        convert(bits(target := np.empty(len(source), dtype)), bits(source))
        due = source.astype(dtype).astype("f4")
        print(np.array_equal(target.astype("f4"), due, equal_nan=True))
""",
        env=cpu,
    )
    assert printed.split() == ["True"] * 6


def test_a_large_bfloat16_output_keeps_its_dtype():
    values = normal((2**21 + 3,), "bfloat16")
    copy = there(values).clone().numpy()
    assert (copy.dtype, copy.tobytes()) == (values.dtype, values.tobytes())


@each_long_sum
def test_a_long_sum_does_not_drift(check):
    check("numba")


@pytest.mark.parametrize(
    ("source", "size", "mode"),
    [
        ((300, 7), (2, 9), "area"),
        ((3, 40), (200, 11), "bicubic"),
        ((2, 9, 2), (30, 4, 150), "nearest"),
    ],
)
def test_resampling_float64_with_many_taps(source, size, mode):
    x, dy = normal((2, 3, *source), "float64"), normal((2, 3, *size), "float64")
    axes, leaf = resample.axes_for(x.shape, size, mode=mode), there(x, requires_grad=True)
    y = flow.nn.Upsample(size, mode=mode)(leaf)
    y.backward(there(dy))
    compare(y.numpy(), resample.forward(x, axes))
    compare(leaf.grad.numpy(), resample.backward(dy, axes))


def test_the_networks_train():
    run = run_suite("--backend=numba", "--profile=networks")
    assert (run.status, set(run.counts)) == (0, {"passed"}), run.output
