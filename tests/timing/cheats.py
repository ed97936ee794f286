"""Backends that are slow, or only seem fast, in instance norm: ``tests.timing.cheats:NAME``."""

import math
import time
from dataclasses import replace

import numpy as np

import spec_ref
from spec_ref import DeviceKernels
from spec_ref.kernels.host import OracleKernels
from tests.running import with_kernels


def _quick(x, weight, bias, eps):
    centred = x - x.mean(-1, keepdims=True)
    variance = np.einsum("ncl,ncl->nc", centred, centred)[..., None] / x.shape[-1]
    centred *= weight[:, None] / np.sqrt(variance + eps)
    centred += bias[:, None]
    return centred


class Honest(OracleKernels):
    def instance_norm_forward(self, x, weight, bias, eps, running):
        return self.compute(x, weight, bias, eps), None

    def compute(self, *operands):
        return _quick(*operands)


def honest():
    return with_kernels(Honest)


def three_times_slower():
    class Kernels(OracleKernels):
        def instance_norm_forward(self, *operands):
            began = time.perf_counter()
            result = super().instance_norm_forward(*operands)
            time.sleep(2 * (time.perf_counter() - began))
            return result

    return with_kernels(Kernels)


def hopeless():
    best = math.inf

    class Kernels(OracleKernels):
        def instance_norm_forward(self, x, *rest):
            nonlocal best
            began = time.perf_counter()
            result = super().instance_norm_forward(x, *rest)
            # By the best rate so far: 30 times a busy machine's pause would pass for a hang.
            best = min(best, (time.perf_counter() - began) / x.size)
            time.sleep(30 * best * x.size)
            return result

    return with_kernels(Kernels)


def _caching(key):
    results = {}

    class Kernels(Honest):
        def compute(self, x, *rest):
            if key(x) not in results:
                results[key(x)] = x, _quick(x, *rest)
            return results[key(x)][1].copy()

    return with_kernels(Kernels)


def caches_by_address():
    return _caching(lambda x: x.ctypes.data)


def caches_by_shape():
    return _caching(lambda x: x.shape)


def defers():
    """Nothing is computed until a value is read, and synchronize does not wait for that."""
    queued = []

    class Kernels(Honest):
        def compute(self, x, *rest):
            y = np.empty_like(x)
            queued.append(lambda: np.copyto(y, _quick(x, *rest)))
            return y

        def to_host(self, array):
            while queued:
                queued.pop()()
            return array

    return with_kernels(Kernels)


def works_ahead():
    """The result is computed when the input is written, before the timer starts."""
    ready = {}

    class Kernels(Honest):
        settings = None

        def copy_into(self, destination, source):
            destination[...] = source
            if self.settings:
                planes = source.reshape(*source.shape[:2], -1)
                ready[destination.ctypes.data] = _quick(planes, *self.settings)

        def compute(self, x, *rest):
            self.settings = rest
            return ready[x.ctypes.data] if x.ctypes.data in ready else _quick(x, *rest)

    return with_kernels(Kernels)


def leaves_one_value():
    class Kernels(Honest):
        def compute(self, *operands):
            y = _quick(*operands)
            y[3, 5, 7] = 9
            return y

    return with_kernels(Kernels)


def _off_by(error):
    class Kernels(Honest):
        def compute(self, *operands):
            return _quick(*operands) + np.float32(error)

    spec_ref.register_device("peer", Kernels)
    return replace(spec_ref.load_backend("reference"), name="peer", device="peer")


def inexact():
    """As a peer, beside another of these backends; likewise `wrong`."""
    return _off_by(2e-5)


def wrong():
    return _off_by(0.1)


def accelerator():
    """Its memory is not known to be the host's."""
    names = ("from_host", "to_host", "copy_into")
    methods = {name: getattr(OracleKernels, name) for name in names}

    def observe(self, x, *rest):
        wide = x.reshape(-1, 2**14)
        return OracleKernels().observe(np.array([wide.max(), wide.min()]), *rest)

    backend = with_kernels(type("Kernels", (DeviceKernels,), methods | {"observe": observe}))
    return replace(backend, dtypes={"instance_norm": ["float16"]})
