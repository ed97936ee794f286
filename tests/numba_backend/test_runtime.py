"""The Numba backend's memory, threads and cache."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import spec_ref as flow
from spec_ref_numba import buffers, release_memory
from tests.running import run_python

pytestmark = pytest.mark.numba

BYTE = np.dtype(np.uint8)
PRELUDE = """
import numpy as np, spec_ref as flow
x = flow.tensor(np.random.rand(4, 8, 256, 256).astype("f4"), device="numba")
def work():
    return flow.nn.InstanceNorm2d(8)(flow.nn.Upsample(300, mode="bilinear")(x)).numpy()
due = work()
"""


@pytest.mark.parametrize(
    "hold", [lambda a: a, lambda a: a[5:].reshape(-1, 1), memoryview, np.from_dlpack]
)
def test_a_block_is_reused_only_when_nobody_holds_it(hold):
    release_memory()
    array = buffers.empty([2**20], BYTE)
    address, held = array.ctypes.data, hold(array)
    del array
    gc.collect()
    assert buffers.empty([2**20], BYTE).ctypes.data != address
    del held
    assert buffers.empty([2**20], BYTE).ctypes.data == address


def test_the_pool_is_bounded():
    def idle():
        return [block.size for block in buffers._POOL.idle]

    for sizes in ([2**20] * 100, [10**8] * 20, [2**30] * 3):
        held = [buffers.empty([size], BYTE) for size in sizes]
        del held
        assert 0 < len(idle()) <= buffers.IDLE_BLOCKS
        assert sum(idle()) <= (buffers.IDLE_BYTES if len(idle()) > 2 else 2**31)
    release_memory()
    assert idle() == []


def test_moving_to_the_device_copies_only_if_it_must():
    x = flow.ones(3)
    assert np.shares_memory(x.to("numba").numpy(), x.numpy())
    for copied in (x.to("numba", copy=True), x.to("numba").cpu(), x.requires_grad_().to("numba")):
        assert not np.shares_memory(copied.numpy(), x.numpy())


def test_several_threads_at_once():
    def work(seed):
        values = np.random.RandomState(seed).rand(2, 8, 200 + seed % 5, 200).astype("f4")
        x = flow.tensor(values, device="numba", requires_grad=True)
        y = flow.nn.InstanceNorm2d(8)(flow.nn.Upsample(256, mode="bicubic")(x))
        y.backward(y.detach())
        return y.numpy(), x.grad.numpy()

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(work, range(24)))
    for seed, results in enumerate(together):
        assert all(map(np.array_equal, results, work(seed)))


def test_after_a_fork_and_at_exit():
    printed = run_python(
        PRELUDE
        + """
import atexit, multiprocessing
def agrees(_):
    return np.array_equal(work(), due)
with multiprocessing.get_context("fork").Pool(2) as pool:
    print(pool.map_async(agrees, range(2)).get(60), agrees(0))
atexit.register(lambda: print(agrees(0)))
""",
        env={"NUMBA_NUM_THREADS": "3"},
    )
    assert printed == "[True, True] True\nTrue\n"


def test_a_second_process_compiles_nothing():
    count = (
        PRELUDE
        + """
from spec_ref_numba import instance_norm_long, resample_rows
kernels = instance_norm_long._forward, resample_rows._widen
print([(len(k.stats.cache_hits), len(k.stats.cache_misses)) for k in kernels])
"""
    )
    run_python(count)
    assert run_python(count) == "[(1, 0), (1, 0)]\n"


@pytest.mark.parametrize(("source_at", "target_at"), [(0, 0), (1, 7), (64, 3)])
def test_a_large_copy_moves_any_bits_at_any_alignment(source_at, target_at):
    count = 5 * 2**20 + 13
    values = np.random.RandomState(0).randint(0, 256, count + 64, np.uint8)
    target = flow.zeros(count + 64, dtype=flow.uint8, device="numba")
    target[target_at : target_at + count] = flow.tensor(values, device="numba")[source_at:][:count]
    due = np.pad(values[source_at:][:count], (target_at, 64 - target_at))
    assert np.array_equal(target.numpy(), due)
