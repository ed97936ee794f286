"""The adapter declares TF32 as PyTorch's settings allow it. No GPU is needed to read those."""

from functools import partial

import torch

import spec_ref_torch


def test_tf32_follows_the_settings_on_cuda_alone(request):
    for settings in (torch.backends.cuda.matmul, torch.backends.cudnn):
        request.addfinalizer(partial(setattr, settings, "allow_tf32", settings.allow_tf32))
    for matmul, cudnn, due in (
        (False, True, {"convolution", "transposed_convolution"}),
        (True, False, {"matmul"}),
    ):
        torch.backends.cuda.matmul.allow_tf32 = matmul
        torch.backends.cudnn.allow_tf32 = cudnn
        assert spec_ref_torch.backend("cuda:0").precisions == dict.fromkeys(due, ("tf32",))
        assert spec_ref_torch.backend("cpu").precisions == {}
