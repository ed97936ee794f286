"""Backends that do a part of the work, or have one fault: ``tests.kit.partial:NAME``."""

from dataclasses import replace

import numpy as np

import spec_ref
from conformance.starter import Kernels, instance_norm, resample
from spec_ref.backend import OPERATORS
from spec_ref.kernels import resample as oracle
from spec_ref.kernels.host import HostMemory


def _backend(kernels, dtypes=()):
    spec_ref.register_device("trial", lambda: kernels)
    declared = dict.fromkeys(OPERATORS, dtypes)
    return spec_ref.Backend("trial", spec_ref, "trial", dtypes=declared, isolate=True)


def _with(kernels=None, **methods):
    kernels = kernels or Kernels()
    vars(kernels).update(methods)
    return kernels


def empty():
    return _backend(HostMemory())


def _for_inference(**methods):
    """No backward kernel, and no update of running statistics."""

    def instance_norm_forward(x, weight, bias, eps, running):
        if running is not None and not running.frozen:
            raise spec_ref.UnsupportedOperator("it does not train")
        return instance_norm.instance_norm_forward(x, weight, bias, eps, running)

    forward = {name: f for name, f in vars(Kernels()).items() if not name.endswith("backward")}
    return _with(
        HostMemory(), **forward | {"instance_norm_forward": instance_norm_forward} | methods
    )


def forward_only():
    return _backend(_for_inference(), ["bfloat16"])


def without_bicubic():
    def resample_forward(x, axes):
        if axes[0].mode == "cubic":
            raise spec_ref.UnsupportedOperator("no bicubic")
        return resample.resample_forward(x, axes)

    return _backend(_for_inference(resample_forward=resample_forward), ["bfloat16"])


def _always_aligned(x, axes):
    return resample.resample_forward(x, tuple(a._replace(align_corners=True) for a in axes))


def corners_always_aligned():
    return _backend(_for_inference(resample_forward=_always_aligned))


def corners_known():
    return replace(
        corners_always_aligned(),
        known_failures={
            "*-resample.sweep-*-*linear*": "ours",
            "*-resample.sweep-*-bicubic*": "ours",
        },
    )


def calls_the_oracle():
    return _backend(_for_inference(resample_forward=oracle.resample_forward.forward.formula))


def past_256_channels():
    def instance_norm_forward(x, *others):
        y, saved = instance_norm.instance_norm_forward(x, *others)
        y[:, 256:] = 0
        return y, saved

    return _backend(_with(instance_norm_forward=instance_norm_forward))


def wrong_gradient():
    return _backend(_with(resample_backward=lambda *given: 2 * resample.resample_backward(*given)))


class _WithoutFloat64(HostMemory):
    def from_host(self, values, index):
        if values.dtype == np.float64:
            raise TypeError("this device has no double")
        return values


def without_float64():
    return _backend(_with(_WithoutFloat64(), **vars(Kernels())), ["float16"])
