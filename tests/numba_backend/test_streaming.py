"""The choice between streamed and plain stores."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import spec_ref as flow

# Collection comes before `-m "not numba"` can leave this file out.
pytest.importorskip("numba")

from spec_ref_numba import buffers, copying, launch, streaming
from tests.numba_backend.values import DTYPES, RANDOM, normal, there
from tests.running import run_python

pytestmark = pytest.mark.numba

OUTPUT = np.empty(streaming.STREAMED_BYTES, np.uint8)


@pytest.mark.parametrize("dtype", DTYPES)
def test_results_are_the_same_bits_either_way(dtype, monkeypatch):
    """Rows here are a multiple of 16 bytes, but not always of a whole vector."""
    width = 16 // np.dtype(dtype).itemsize * 13
    x, images = normal((4, 8, 201, width), dtype), RANDOM.randint(0, 256, (9, 300, width, 3), "u1")
    long = normal((1, 2, 3001 * width), dtype)
    layers = [
        (flow.nn.InstanceNorm2d(8), x),
        (flow.nn.InstanceNorm1d(2), long),
        (flow.nn.Upsample((300, width), mode="bicubic"), x),
        (flow.nn.Upsample((150, width), mode="bilinear"), x),
        (flow.nn.Upsample(4001 * width, mode="linear"), long),
        (flow.nn.Upsample(4001 * width + 1), long.reshape(1, 1, -1)),
    ]

    def results():
        for layer, values in layers:
            leaf = there(values, requires_grad=True)
            y = layer(leaf)
            y.backward(y.detach() * y.detach())
            yield from (y.detach(), leaf.grad)
        for layout in ("NCHW", "NHWC"):
            yield flow.nn.CropMirrorNormalize("RGB", layout, output_dtype=y.dtype)(there(images))
        scale, zero_point = there(np.full(1, 0.1, dtype)), there(np.zeros(1, dtype))
        yield flow.nn.FakeQuantization()(there(x), scale, zero_point)
        yield there(x).clone()

    def bits(streams):
        monkeypatch.setattr(streaming, "_choices", {})
        monkeypatch.setattr(streaming, "_read", lambda file: streams)
        return [result.numpy().tobytes() for result in results()]

    monkeypatch.setattr(streaming, "STREAMED_BYTES", buffers.SMALLEST_POOLED)
    monkeypatch.setattr(copying, "SMALLEST_SHARED", buffers.SMALLEST_POOLED)
    assert bits(False) == bits(True)
    assert len({kind.kernel for kind in streaming._choices}) == 11


RERUN = {
    "instance-norm": lambda nn: nn.InstanceNorm2d(8, affine=True, track_running_stats=True),
    "batch-norm": lambda nn: nn.BatchNorm2d(8),
    "frozen-batch-norm": lambda nn: nn.BatchNorm2d(8).eval(),
    "group-norm": lambda nn: nn.GroupNorm(2, 8),
    "layer-norm": lambda nn: nn.LayerNorm(256),
    "softmax": lambda nn: nn.Softmax(-1),
    "activation": lambda nn: nn.LeakyReLU(),
    "upsample": lambda nn: nn.Upsample(scale_factor=1.5, mode="bilinear"),
}


@pytest.mark.parametrize("layout", [flow.contiguous_format, flow.channels_last], ids=str)
@pytest.mark.parametrize("name", RERUN)
def test_a_measurement_starts_afresh_and_changes_no_result(name, layout, monkeypatch):
    """It runs a kernel again on the caller's own output, whose threads must again wait in turn."""
    values, run = normal((1, 8, 700, 256), "float32"), launch.run

    def checked_run(function, items, moved_bytes, arrays, settings=(), chunk=0):
        counters = [a for a in settings if isinstance(a, np.ndarray) and a.dtype == np.int64]
        assert not (chunk and any(map(np.any, counters)))
        run(function, items, moved_bytes, arrays, settings, chunk)

    def bits(saved_choice):
        monkeypatch.setattr(streaming, "_choices", {})
        monkeypatch.setattr(streaming, "_read", lambda file: saved_choice)
        layer = RERUN[name](flow.nn).to("numba")
        leaf = there(values).contiguous(layout).requires_grad_()
        y = layer(leaf)
        y.backward(y.detach())
        assert streaming._choices
        results = y.detach(), leaf.grad, *layer.buffers(), *(p.grad for p in layer.parameters())
        return [result.numpy().tobytes() for result in results]

    monkeypatch.setattr(streaming, "STREAMED_BYTES", buffers.SMALLEST_POOLED)
    monkeypatch.setattr(streaming, "_save", lambda file, streams: None)
    monkeypatch.setattr(launch, "run", checked_run)
    assert bits(None) == bits(False)


class Machine:
    """Stands for a kernel, on a clock that only its calls move."""

    __name__ = "kernel"

    def __init__(self, folder):
        self.stats, self.now = SimpleNamespace(cache_path=folder), 0.0
        self.takes(plain=[2], streamed=[1])

    def takes(self, plain, streamed):
        self._seconds = {False: itertools.cycle(plain), True: itertools.cycle(streamed)}

    def launch(self, function, items, moved_bytes, arrays, settings, chunk):
        self.now += next(self._seconds[settings[-1]])
        self.calls.append((items, settings[-1]))

    def ways(self, output=OUTPUT, row=64, **options):
        """Whether each launch of one call streams."""
        self.calls = []
        streaming.run(self, 1000, output.nbytes, (output,), (), output, row, **options)
        return [streams for _, streams in self.calls]

    def restart(self):
        streaming._choices.clear()


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setattr(streaming, "_choices", {})
    monkeypatch.setattr(streaming, "time", SimpleNamespace(perf_counter=lambda: machine.now))
    monkeypatch.setattr(launch, "run", machine.launch)
    return machine


MEASURING = [False, False, False, True, True]


@pytest.mark.parametrize(("seconds", "streams"), [(1, True), (4, False)])
def test_the_quicker_way_is_measured_once_and_kept(machine, seconds, streams):
    machine.takes(plain=[2], streamed=[seconds])
    assert machine.ways() == MEASURING
    assert machine.ways() == [streams]
    machine.restart()
    assert machine.ways() == [streams]


def test_small_or_unaligned_outputs_are_neither_streamed_nor_measured(machine):
    assert machine.ways(OUTPUT[:-64]) == machine.ways(row=24) == [False]


@pytest.mark.parametrize(("in_turn", "items"), [(0, 63), (50, 100), (1000, 1000)])
def test_only_a_part_of_a_huge_output_is_measured(machine, in_turn, items):
    machine.ways(np.broadcast_to(np.uint8(0), 16 * streaming.TRIAL_BYTES), in_turn=in_turn)
    assert [count for count, _ in machine.calls] == [1000] + [items] * 4


def test_another_kind_of_call_or_machine_is_measured_anew(machine, monkeypatch):
    machine.ways()
    assert machine.ways(row=48) == machine.ways(OUTPUT.view(np.float32)) == MEASURING
    machine.restart()
    monkeypatch.setattr(launch, "THREADS", launch.THREADS + 1)
    assert machine.ways() == MEASURING


def test_a_disturbed_measurement_serves_its_own_process_only(machine, tmp_path):
    machine.takes(plain=[5, 4, 3, 2], streamed=[1])
    machine.ways()
    assert machine.ways() == [True]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("damage", [b"", b"stream", b"\xff\x00"])
def test_a_damaged_file_is_replaced(machine, tmp_path, damage):
    machine.ways()
    (file,) = tmp_path.iterdir()
    file.write_bytes(damage)
    machine.restart()
    assert machine.ways() == MEASURING
    assert file.read_text() == "streamed\n"


@pytest.mark.parametrize("has_folder", [False, True])
def test_without_a_place_to_write_each_process_measures_once(machine, tmp_path, has_folder):
    (tmp_path / "file").touch()
    machine.stats.cache_path = tmp_path / "file" / "folder" if has_folder else None
    assert [machine.ways(), machine.ways()] == [MEASURING, [True]]


def test_a_call_does_not_wait_for_the_measurement_of_another_thread(machine):
    with streaming._measuring, ThreadPoolExecutor(1) as pool:
        assert pool.submit(machine.ways).result(60) == [False]
    assert machine.ways() == MEASURING


def test_children_forked_during_a_measurement_make_their_own(tmp_path):
    printed = run_python(f"""
import multiprocessing, pathlib, numpy as np, spec_ref as flow
from spec_ref_numba import streaming
streaming._file_for = lambda function, kind: pathlib.Path({str(tmp_path)!r}, "choice")
x = flow.tensor(np.arange(2**23, dtype="f4"))
def copies(_):
    return np.array_equal(x.to("numba").clone().numpy(), x.numpy()), len(streaming._choices)
with streaming._measuring, multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(copies, range(2)).get(120))
""")
    assert printed == "[(True, 1), (True, 1)]\n"
