"""Streams, devices, shared memory and errors, as a CuPy program meets them."""

import cupy
import numpy as np
import pytest

import spec_ref as flow
from spec_ref_cupy import strided, tuning, uploading
from spec_ref_cupy_emulated import KernelFault

nn = flow.nn


def every_operator(device):
    x = flow.ones(2, 3, 4, 8, device=device, requires_grad=True)
    y = nn.Upsample((5, 7), mode="bilinear")(nn.InstanceNorm2d(3, affine=True).to(device)(x))
    nn.MovingAverageMinMaxObserver().to(device)(y, flow.tensor([0], device=device))
    nn.FakeQuantization()(y, *nn.MinMaxObserver()(y)).sum().backward()
    nn.CropMirrorNormalize()(flow.tensor(np.ones((1, 2, 2, 3), np.uint8), device=device))


def forget(gpu):
    gpu.waits = 0
    gpu.recent_launches.clear()
    gpu.recent_copies.clear()


def test_all_work_is_on_the_current_stream(gpu):
    forget(gpu)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        every_operator("cuda")
    assert {work.stream for work in (*gpu.recent_launches, *gpu.recent_copies)} == {stream.ptr}


def test_all_work_is_on_the_device_of_its_tensors(gpu):
    every_operator("cuda:0")
    forget(gpu)
    every_operator("cuda:1")
    assert {launch.device for launch in gpu.recent_launches} == {1}
    assert cupy.cuda.runtime.getDevice() == 0


def test_a_launch_on_another_device_than_its_memory_is_caught():
    array = cupy.from_dlpack(flow.ones(4, device="cuda:1"))
    with pytest.raises(KernelFault, match="is on device 1, but the launch is on device 0"):
        strided.fill(array, 2)


def test_a_warm_training_step_neither_waits_nor_copies_with_the_host(gpu):
    norm, upsample = nn.InstanceNorm2d(3, affine=True).cuda(), nn.Upsample(9, mode="bicubic")
    x = flow.ones(2, 3, 4, 8, device="cuda")
    for _ in range(3):
        forget(gpu)
        error = upsample(norm(x)) - 1
        (error * error).sum().backward()
        with flow.no_grad():
            norm.weight.sub_(norm.weight.grad * 0.1)
        norm.zero_grad()
    assert gpu.recent_launches
    assert (gpu.waits, {copy.kind for copy in gpu.recent_copies}) == (0, {3})


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyInterface:
    def __init__(self, array):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__


@pytest.mark.parametrize("wrapped", [lambda array: array, OnlyDlpack, OnlyInterface])
def test_a_foreign_view_comes_in_without_a_copy(gpu, wrapped):
    host = np.arange(48, dtype=np.float32).reshape(1, 2, 4, 6)
    array = uploading.upload(host)[:, :, 1:, ::2]
    forget(gpu)
    tensor = flow.from_dlpack(wrapped(array))
    assert not (gpu.recent_copies or gpu.recent_launches)
    assert tensor.__cuda_array_interface__["data"][0] == array.data.ptr
    del array
    due = nn.InstanceNorm2d(2)(flow.tensor(host[:, :, 1:, ::2])).numpy()
    np.testing.assert_allclose(nn.InstanceNorm2d(2)(tensor).numpy(), due, atol=1e-6)


@pytest.mark.parametrize("wrapped", [OnlyDlpack, OnlyInterface])
def test_a_foreign_array_stays_on_its_device(wrapped):
    array = cupy.from_dlpack(flow.ones(4, device="cuda:1"))
    tensor = flow.from_dlpack(wrapped(array))
    assert str(tensor.device) == "cuda:1"
    assert tensor.__cuda_array_interface__["data"][0] == array.data.ptr


def test_bfloat16_is_shared_by_dlpack_and_refused_as_raw_bytes():
    tensor = flow.tensor([1.0, 2.0, 3.0], flow.bfloat16, "cuda")
    array = cupy.from_dlpack(tensor[1:])
    again = flow.from_dlpack(OnlyDlpack(array))
    tensor.fill_(7)
    assert (again.dtype, again.tolist()) == (flow.bfloat16, [7, 7])
    with pytest.raises(BufferError, match="no name for bfloat16; pass an object with __dlpack__"):
        flow.from_dlpack(OnlyInterface(array))


def test_a_reversed_view_comes_in():
    array = uploading.upload(np.arange(6, dtype=np.float16).reshape(2, 3))[::-1, ::-1]
    assert (flow.from_dlpack(array) * 2).tolist() == [[10, 8, 6], [4, 2, 0]]


@pytest.mark.parametrize("take", [cupy.from_dlpack, cupy.asarray])
def test_a_tensor_goes_out_without_a_copy_and_outlives_its_owner(take):
    tensor = flow.tensor([1.0, 2.0, 3.0], device="cuda")
    array = take(tensor[1:])
    tensor.fill_(7)
    del tensor
    assert array.get().tolist() == [7, 7]


def test_a_tensor_with_a_gradient_does_not_go_out():
    with pytest.raises(BufferError, match="detach"):
        cupy.from_dlpack(flow.ones(2, device="cuda", requires_grad=True))


def test_a_host_batch_goes_through_pinned_memory_in_pieces(gpu, monkeypatch):
    monkeypatch.setattr(uploading, "PIECE_BYTES", 1000)
    images = np.random.RandomState(0).randint(0, 256, (4, 20, 30, 3), np.uint8)
    batch = flow.tensor(images)
    forget(gpu)
    on_device = batch.cuda()
    assert [(c.size, c.from_pinned) for c in gpu.recent_copies] == [(1000, True)] * 7 + [
        (200, True)
    ]
    assert gpu.waits == 0
    batch.zero_()
    np.testing.assert_array_equal(nn.CropMirrorNormalize("RGB", "NHWC")(on_device).numpy(), images)


def test_a_piece_is_held_until_the_device_has_read_it(gpu, monkeypatch):
    monkeypatch.setattr(uploading, "PIECE_BYTES", 1024)
    monkeypatch.setattr(gpu, "eventQuery", lambda event: 600)  # cudaErrorNotReady
    forget(gpu)
    flow.tensor(np.zeros(10 * 1024, np.uint8), device="cuda")
    assert len(uploading._in_flight) == uploading.PIECES_IN_FLIGHT
    assert gpu.waits >= 10 - uploading.PIECES_IN_FLIGHT


def test_a_dropped_table_is_held_until_the_whole_device_has_been_waited_for(gpu, monkeypatch):
    x, pool, used_at_waits = flow.ones(1, 1, 4, 8, device="cuda"), cupy.cuda.MemoryPool(), []
    monkeypatch.setattr(
        cupy.cuda.runtime, "deviceSynchronize", lambda: used_at_waits.append(pool.used_bytes())
    )
    monkeypatch.setattr(uploading, "MAX_RETIRED_BYTES", 2**40)
    tuning.use(tuning.current)
    with cupy.cuda.using_allocator(pool.malloc):
        nn.Upsample((5, 11), mode="bilinear")(x)
    table_bytes = pool.used_bytes()
    with cupy.cuda.Stream(non_blocking=True):
        nn.Upsample((5, 11), mode="bilinear")(x)
    tuning.use(tuning.current)
    nn.Upsample((5, 12), mode="bilinear")(x)
    assert (pool.used_bytes(), used_at_waits) == (table_bytes, [])

    # Neither a warm call nor a wait for another device lets it go.
    monkeypatch.setattr(uploading, "MAX_RETIRED_BYTES", 0)
    nn.Upsample((5, 12), mode="bilinear")(x)
    nn.Upsample((5, 12), mode="bilinear")(x.cuda(1))
    assert pool.used_bytes() == table_bytes > 0
    used_at_waits.clear()
    nn.Upsample((5, 13), mode="bilinear")(x)
    assert (pool.used_bytes(), used_at_waits) == (0, [table_bytes])


def test_out_of_memory_is_an_ordinary_exception_that_changes_nothing(gpu):
    norm, x = nn.InstanceNorm2d(1, track_running_stats=True).cuda(), flow.ones(1, 1, 64, 64).cuda()
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc):
        gpu.capacity = gpu.memory.in_use + 4096
        with pytest.raises(MemoryError, match="Out of memory"):
            norm(x)
        assert norm.running_mean.tolist() == [0]
        gpu.capacity += 2**20
        assert norm(x).sum().item() == 0
