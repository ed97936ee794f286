"""bfloat16 in tensors, modules, DLPack and checkpoints."""

import copy
import gc
import pickle

import numpy as np
import pytest

import spec_ref as flow
from spec_ref.kernels.floats import BFLOAT16

VALUES = [[1.5, -0.0, 2.0**100], [2.0**-100, np.inf, 255]]


def sample():
    return flow.tensor(VALUES, flow.bfloat16)


def assert_same(tensor, values=VALUES):
    assert tensor.dtype is flow.bfloat16
    assert tensor.numpy().tobytes() == np.array(values, BFLOAT16).tobytes()


def test_it_has_eight_bits_and_prints_like_any_float():
    x = flow.tensor([257.0, 259.0, 0.1]).bfloat16()
    assert x.tolist() == [256, 260, 0.10009765625]
    assert repr(x[:2]) == "tensor([256., 260.], dtype=oneflow.bfloat16)"
    assert flow.tensor(x.numpy()).dtype is flow.bfloat16 and x.is_floating_point()


@pytest.mark.parametrize(
    ("other", "due"),
    [(flow.int64, flow.bfloat16), (flow.float16, flow.float32), (flow.float64, flow.float64)],
)
def test_promotion_loses_nothing_of_a_float(other, due):
    assert (flow.ones(2, dtype=flow.bfloat16) + flow.ones(2, dtype=other)).dtype is due


def test_a_sum_and_its_gradient_are_not_held_in_eight_bits():
    x = flow.ones(1000, dtype=flow.bfloat16, requires_grad=True)
    total = (x * 0.5).sum()
    total.backward()
    assert total.item() == 500
    assert_same(x.grad, [0.5] * 1000)


@pytest.mark.parametrize("as_folder", [False, True])
def test_a_checkpoint_gives_back_its_bits(tmp_path, as_folder):
    state = {"x": sample(), "scalar": sample()[0, 0], "empty": sample()[:0]}
    flow.save(state, tmp_path / "saved", save_as_external_data=as_folder)
    loaded = flow.load(tmp_path / "saved")
    assert_same(loaded["x"])
    assert_same(loaded["scalar"], 1.5)
    assert loaded["empty"].shape == (0, 3)


def test_oneflows_folder_which_holds_it_as_float32_loads(tmp_path):
    flow.save({"x": sample()}, tmp_path / "saved", save_as_external_data=True)
    (tmp_path / "saved/tensor_0/out").write_bytes(np.array(VALUES, "<f4").tobytes())
    assert_same(flow.load(tmp_path / "saved")["x"])


def test_copies_and_pickles_keep_it():
    assert_same(copy.deepcopy(sample()))
    assert_same(pickle.loads(pickle.dumps(sample())))


class Foreign:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_dlpack_shares_a_view_and_keeps_it_alive():
    x = sample()
    shared = flow.from_dlpack(Foreign(x[:, ::2]))
    x[0, 0].fill_(7)
    del x
    gc.collect()
    assert_same(shared, [[7, 2.0**100], [2.0**-100, 255]])
