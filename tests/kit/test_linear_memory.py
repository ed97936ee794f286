"""`LinearMemory` and its arrays, against NumPy's views of the same bytes."""

import copy
import gc

import numpy as np
import pytest

import spec_ref as flow
from conformance.harness.host_work import noting_host_work
from spec_ref.kernels import linear_memory
from spec_ref.kernels.floats import BFLOAT16
from spec_ref.kernels.linear_memory import LinearMemory
from tests.running import with_kernels


class Strict(LinearMemory):
    """Its handles are bare objects, and it refuses a range that is misaligned or out of bounds."""

    def __init__(self, alignment=1, room=2**30):
        self.alignment, self.room = alignment, room
        self.blocks, self.calls = {}, []

    def _range(self, handle, offset, size):
        assert size > 0 and offset % self.alignment == size % self.alignment == 0
        assert 0 <= offset <= len(self.blocks[handle]) - size
        return self.blocks[handle][offset : offset + size]

    def allocate(self, size, index):
        if size + sum(map(len, self.blocks.values())) > self.room:
            raise MemoryError
        self.blocks[handle := object()] = np.full(size, 0xAB, np.uint8)
        return handle

    def free(self, handle):
        del self.blocks[handle]

    def copy_to_device(self, handle, offset, source):
        self.calls.append(("to device", len(source)))
        self._range(handle, offset, len(source))[:] = source

    def copy_to_host(self, destination, handle, offset):
        self.calls.append(("to host", len(destination)))
        destination[:] = self._range(handle, offset, len(destination))

    def copy_on_device(self, destination, destination_offset, source, source_offset, size):
        self.calls.append(("on device", size))
        to = self._range(destination, destination_offset, size)
        of = self._range(source, source_offset, size)
        assert not np.shares_memory(to, of)
        to[:] = of


def random_view(random, shape, dtype):
    """Random bytes, and a function that takes a view of this shape from an array of them."""
    order = random.permutation(len(shape))
    starts, steps, extra = (random.choice(c, len(shape)) for c in ([0, 0, 1], [1, 1, 2], [0, 0, 3]))
    ends = starts + steps * np.array(shape, int)[order]
    index = (int(random.integers(2)), *map(slice, starts, ends, steps), ...)
    lengths = (2, *(ends + extra))
    whole = random.integers(256, size=np.prod(lengths) * dtype.itemsize, dtype=np.uint8)
    return whole.view(dtype).reshape(lengths), lambda a: a[index].transpose(tuple(order.argsort()))


@pytest.mark.parametrize("call_bytes", [1, linear_memory.CALL_BYTES])
@pytest.mark.parametrize("alignment", [1, 8, 64])
def test_any_view_is_copied_and_no_other_byte_changes(alignment, call_bytes, monkeypatch):
    monkeypatch.setattr(linear_memory, "CALL_BYTES", call_bytes)
    random, device = np.random.default_rng(alignment), Strict(alignment)
    for trial in range(150):
        dtype = np.dtype([np.uint8, BFLOAT16, np.float32, np.int64][trial % 4])
        shape = tuple(random.choice([0, 1, 1, 2, 2, 3, 4, 4], random.integers(5)))
        (target, view), (source, other_view) = (random_view(random, shape, dtype) for _ in "ab")
        there, source_there = device.from_host(target, 0), device.from_host(source, 0)
        assert view(there).flags.c_contiguous == view(target).flags.c_contiguous
        assert device.to_host(view(there)).tobytes() == view(target).tobytes()

        device.copy_into(view(there), other_view(source_there))
        view(target)[...] = other_view(source)
        assert device.to_host(there).tobytes() == target.tobytes()
        assert device.to_host(source_there).tobytes() == source.tobytes()


def test_a_reshape_is_a_view_wherever_numpys_is():
    random, device = np.random.default_rng(0), Strict()
    outcomes = set()
    for _ in range(200):
        whole, view = random_view(random, (2, 1, 6, 2), np.dtype(np.int32))
        shape = [(2, 12), (12, -1), (2, 2, 3, 2, 1), (4, 6), (24,)][random.integers(5)]
        due, array = view(whole).reshape(shape), view(device.from_host(whole, 0))
        outcomes.add(is_view := np.shares_memory(due, whole))
        if is_view:
            np.testing.assert_array_equal(device.to_host(array.reshape(shape)), due)
        else:
            with pytest.raises(ValueError, match="no view"):
                array.reshape(shape)
    assert outcomes == {True, False}


@pytest.mark.parametrize(
    ("to", "of", "calls"),
    [
        (lambda a: a, lambda a: a, ["on device"]),
        (lambda a: a.transpose((1, 0)), lambda a: a.transpose((1, 0)), ["on device"]),
        (lambda a: a[:2, :9], lambda a: a[5:7, 1:10], ["on device"] * 2),
        (lambda a: a, lambda a: a.transpose((1, 0)), ["to host", "to device"]),
        (lambda a: a[:, ::2], lambda a: a[:, 1::2], ["to host", "to host", "to device"]),
    ],
)
def test_a_copy_takes_few_calls(to, of, calls):
    device = Strict()
    destination, source = (device.empty((300, 300), np.float32) for _ in range(2))
    device.copy_into(to(destination), of(source))
    assert [name for name, _ in device.calls] == calls


def test_wide_gaps_are_not_transferred():
    device = Strict()
    device.to_host(device.empty((3, 2**20), np.uint8)[:, 5:7])
    assert device.calls == [("to host", 2)] * 3


def test_memory_is_freed_with_its_last_view():
    device = Strict(room=100)
    view = device.empty((10, 10), np.uint8)[3:].transpose((1, 0))
    assert len(device.blocks) == 1
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(view)
    del view
    assert not device.blocks

    gc.disable()
    try:
        cycle = [device.empty((100,), np.uint8)]
        cycle.append(cycle)
        del cycle
        assert device.empty((100,), np.uint8).handle in device.blocks
    finally:
        gc.enable()


@pytest.mark.parametrize("index", [3, (0, 0, 0), slice(None, None, -1), (..., ...)])
def test_a_bad_index_is_refused(index):
    with pytest.raises(IndexError):
        Strict().empty((3, 2), np.uint8)[index]


def test_staging_an_input_does_not_count_as_work_on_the_host():
    class Copying(Strict):
        def resample_forward(self, x, axes):
            assert x.flags.c_contiguous and x.offset % self.alignment == 0
            self.copy_into(y := self.empty(x.shape, x.dtype), x)
            return y

    values = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    x, found = flow.tensor(values, device=with_kernels(lambda: Copying(64)).device), []
    for index in (np.s_[1:], np.s_[..., ::2]):
        with noting_host_work(found):
            y = flow.nn.Upsample(scale_factor=1)(x[index])
        np.testing.assert_array_equal(y.numpy(), values[index])
    assert found == []
