import numpy as np
import pytest

import spec_ref as flow


def test_numpy_and_a_tensor_share_memory_both_ways():
    array = np.arange(6.0).reshape(2, 3)
    tensor = flow.from_dlpack(array[:, 1:])
    tensor.mul_(2)
    assert array.tolist() == [[0, 2, 4], [3, 8, 10]]
    assert np.shares_memory(np.from_dlpack(tensor), array)
    assert not hasattr(tensor, "__cuda_array_interface__")


def test_what_cannot_be_shared_says_why():
    spread = flow.ones(2).to_global(flow.placement("cpu", [0]), flow.sbp.broadcast)
    for tensor, says in ((flow.ones(2, requires_grad=True), "detach"), (spread, "to_local")):
        with pytest.raises(BufferError, match=says):
            np.from_dlpack(tensor)
    with pytest.raises(TypeError, match="__dlpack__"):
        flow.from_dlpack([1.0])
    with pytest.raises(RuntimeError, match="cannot hold NumPy's complex128"):
        flow.from_dlpack(np.ones(2, complex))
    with pytest.raises(BufferError, match="byte order"):
        flow.from_dlpack(np.ones(2, ">f4"))
