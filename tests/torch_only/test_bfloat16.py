"""bfloat16 means the same to PyTorch."""

from unittest import mock

import numpy as np
import torch

import spec_ref as flow
from conformance import corpus
from conformance.harness.execution import run_case
from conformance.model.outcome import Status


def test_dlpack_shares_it_both_ways():
    theirs = torch.tensor([[1.5, 3e30], [2, -3]]).bfloat16().T
    ours = flow.from_dlpack(theirs)
    back = torch.from_dlpack(ours)
    theirs[0, 1] = 9
    assert (ours.dtype, back.dtype) == (flow.bfloat16, torch.bfloat16)
    assert ours.tolist() == back.tolist() == theirs.tolist()


def test_casts_round_alike():
    bits = np.random.RandomState(0).randint(0, 2**32, 100_000, np.uint32)
    bits[::2] = bits[::2] & 0xFFFF0000 | 0x8000  # Ties.
    values = bits.view(np.float32)
    theirs = torch.from_numpy(values).bfloat16().float().numpy()
    np.testing.assert_array_equal(flow.tensor(values).bfloat16().float().numpy(), theirs)


def test_its_norm_passes_once_its_statistics_stay_in_float32(tmp_path):
    """On a CPU it rounds them to the input's dtype, which its list of known failures says."""
    own = torch.nn.functional.instance_norm

    def in_float32(x, mean, variance, weight, bias, *others):
        wide = [None if t is None else t.float() for t in (x, mean, variance, weight, bias)]
        return own(*wide, *others).bfloat16()

    names = ("values", "affine", "large-mean", "gradients")
    cases = [case for name in names for case in corpus.matching(f"*-norm.{name}-*-bfloat16")]
    with mock.patch.object(torch.nn.functional, "instance_norm", in_float32):
        outcomes = [run_case(flow.load_backend("torch"), case, tmp_path) for case in cases]
    assert len(outcomes) > 40
    assert [o.message for o in outcomes if o.status is not Status.PASSED] == []
