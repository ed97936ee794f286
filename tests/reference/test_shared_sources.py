"""A reader, a CoinFlip or a cropping decoder that threads share, copy or fork."""

import copy
import io
import pickle
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import spec_ref as flow
from conformance.harness.part_files import entry, feature, framed, numbered
from spec_ref.kernels.host import OracleKernels
from spec_ref.kernels.record_stream import PartCycle
from spec_ref.nn import sources
from tests.running import run_python

DEVICES = ["cpu", pytest.param("numba", marks=pytest.mark.numba)]
THREADS = 4


def ids(batch):
    return flow.nn.OFRecordRawDecoder("id", (), flow.int64)(batch).tolist()


def from_threads(call, times):
    start = threading.Barrier(THREADS)

    def work(_):
        start.wait()
        return [call() for _ in range(times)]

    with ThreadPoolExecutor(THREADS) as threads:
        return [result for results in threads.map(work, range(THREADS)) for result in results]


def slow_down(monkeypatch, owner, name):
    """Other threads then get their turn in the middle of a call."""
    function = getattr(owner, name)

    def slowly(*arguments):
        time.sleep(0.002)
        return function(*arguments)

    monkeypatch.setattr(owner, name, slowly)


@pytest.fixture
def parts(tmp_path):
    for part in range(3):
        (tmp_path / f"part-{part}").write_bytes(numbered(range(50 * part, 50 * part + 50)))
    return tmp_path


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("device", DEVICES)
def test_threads_get_the_batches_that_one_thread_would(parts, monkeypatch, device, shuffle):
    slow_down(monkeypatch, PartCycle, "__init__")
    settings = parts, 7, 3, "part-", -1, shuffle, 16, shuffle, 1, device
    shared, alone = flow.nn.OFRecordReader(*settings), flow.nn.OFRecordReader(*settings)
    due = [ids(alone()) for _ in range(THREADS * 40)]
    assert sorted(map(ids, from_threads(shared, 40))) == sorted(due)


def test_a_vendors_stream_is_opened_once_and_called_by_one_thread_at_a_time(parts):
    class Stream:
        def __init__(self, cycle):
            self.cycle = cycle
            streams.append(self)
            time.sleep(0.002)

        def next_batch(self, size):
            records = [time.sleep(1e-4) or self.cycle.next_record() for _ in range(size)]
            self.cycle.release()
            return np.fromiter(records, object, size)

    class Kernels(OracleKernels):
        def open_records(self, parts, window, seed):
            return Stream(parts)

    streams = []
    flow.register_device("trial", Kernels)
    reader = flow.nn.OFRecordReader(parts, 3, 3, device="trial")
    # A shallow copy draws from the same stream.
    first = from_threads(reader, 2)
    twins = [reader, copy.copy(reader)] * THREADS * 2
    batches = first + from_threads(lambda: twins.pop()(), 4)
    assert sorted(map(ids, batches)) == np.arange(72).reshape(-1, 3).tolist()
    assert len(streams) == 1


def test_threads_get_the_flips_that_one_thread_would(monkeypatch):
    slow_down(monkeypatch, sources, "generator")
    shared, alone = flow.nn.CoinFlip(64, 1), flow.nn.CoinFlip(64, 1)
    due = [alone().tolist() for _ in range(THREADS * 3)]
    assert sorted(from_threads(lambda: shared().tolist(), 3)) == sorted(due)


def test_threads_get_the_crops_that_one_thread_would(tmp_path, monkeypatch):
    slow_down(monkeypatch, sources, "generator")
    encoded = io.BytesIO()
    Image.new("RGB", (60, 40)).save(encoded, "PNG")
    (tmp_path / "part-0").write_bytes(framed(entry("x", feature("bytes", [encoded.getvalue()]))))
    batch = flow.nn.OFRecordReader(tmp_path, 4)()
    shared, alone = (flow.nn.OFRecordImageDecoderRandomCrop("x", random_seed=1) for _ in range(2))

    def shapes(decoder):
        return [image.shape for image in decoder(batch).numpy()]

    due = [shapes(alone) for _ in range(THREADS * 3)]
    assert sorted(from_threads(lambda: shapes(shared), 3)) == sorted(due)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda r: pickle.loads(pickle.dumps(r))])
@pytest.mark.parametrize("device", DEVICES)
def test_a_copy_made_during_a_call_starts_at_a_batch(parts, monkeypatch, device, duplicate):
    reader = flow.nn.OFRecordReader(parts, 60, 3, device=device)
    inside, next_part = threading.Event(), PartCycle._next_part

    def pausing(self):
        next_part(self)
        inside.set()
        time.sleep(0.03)

    monkeypatch.setattr(PartCycle, "_next_part", pausing)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(reader)
        assert inside.wait(60)
        other = duplicate(reader)
    assert ids(other()) == ids(reader()) == list(range(60, 120))


@pytest.mark.parametrize("device", DEVICES)
def test_a_pickle_of_an_earlier_release_goes_on(tmp_path, monkeypatch, device):
    """It had met damage in record 4, and holds record 3 for its next batch."""
    stored = Path(__file__).parent / "readers" / f"0.1.0-{device}.pickle"
    monkeypatch.chdir(tmp_path)
    Path("part-0").write_bytes(numbered(range(9)))
    reader = pickle.loads(stored.read_bytes())
    assert [ids(reader()), ids(copy.deepcopy(reader)())] == [[3, 4, 5], [6, 7, 8]]


FORKING = """
import os, signal, threading, time, spec_ref as flow
from spec_ref.kernels.record_stream import PartCycle

def show(batch):
    print(flow.nn.OFRecordRawDecoder("id", (), flow.int64)(batch).tolist()[::59], flush=True)

def pausing(self, read, advance=PartCycle.advance):
    found = advance(self, read)
    if not inside.is_set():
        inside.set()
        forked.wait({pause})
    return found

inside, forked, PartCycle.advance = threading.Event(), threading.Event(), pausing
reader, batches = flow.nn.OFRecordReader({folder!r}, 60, 3, device={device!r}), []
thread = threading.Thread(target=lambda: batches.append(reader()))
thread.start()
inside.wait()
if os.fork() == 0:
    signal.alarm(60)
    show(reader())
    os._exit(0)
os.wait()
forked.set()
thread.join()
show(batches[0])
"""


@pytest.mark.parametrize("device", DEVICES)
def test_a_fork_waits_for_the_call_in_progress(parts, device):
    program = FORKING.format(folder=str(parts), device=device, pause=0.05)
    patient = "import spec_ref.locks; spec_ref.locks.FORK_WAIT_SECONDS = 300"
    assert run_python(patient + program).splitlines() == ["[60, 119]", "[0, 59]"]


def test_a_stuck_call_stops_neither_a_fork_nor_the_child(parts):
    program = FORKING.format(folder=str(parts), device="cpu", pause=None)
    impatient = "import spec_ref.locks; spec_ref.locks.FORK_WAIT_SECONDS = 0.01"
    # The stuck thread has record 0, and the child's reading does not move its file.
    assert run_python(impatient + program).splitlines() == ["[1, 60]", "[0, 59]"]
