"""Backends that misbehave, for runs of the suite's command: ``tests.runner.doubles:NAME``."""

import ctypes
import os
import signal
from dataclasses import replace

import spec_ref
from spec_ref.kernels.host import HostMemory, OracleKernels
from tests.running import with_classes, with_kernels


def _upsampling(before=lambda module: None, after=lambda y: y):
    class Upsample(spec_ref.nn.Upsample):
        def forward(self, x):
            before(self)
            return after(super().forward(x))

    return with_classes(Upsample=Upsample)


def _on_bicubic(action):
    return _upsampling(before=lambda module: module.mode == "bicubic" and action())


def off_by_one():
    def spoil(y):
        y.numpy().flat[-1] += 1
        return y

    return _upsampling(after=spoil)


def aborts():
    def last_words():
        os.write(2, b"Check failed: bicubic\n")
        os.abort()

    return _on_bicubic(last_words)


def segfaults():
    return _on_bicubic(lambda: ctypes.string_at(0))


def exits_quietly():
    return _on_bicubic(lambda: os._exit(0))


def hangs_with_the_gil():
    def hang():
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGALRM, signal.SIGINT, signal.SIGTERM})
        ctypes.PyDLL(None).sleep(1000)

    return _on_bicubic(hang)


def aborts_late():
    """As an asynchronous device does: the call returns, and the abort comes with the wait."""
    queued = []
    backend = _on_bicubic(lambda: queued.append(os.abort))
    return replace(backend, synchronize=lambda: queued and queued[0]())


def aborts_at_start():
    os.write(2, b"no driver\n")
    os.abort()


def ruined_by_an_error():
    """As a GPU after a bad address: all later work in the process fails."""

    class Kernels(OracleKernels):
        ruined = False

        def from_host(self, values, index):
            if self.ruined:
                raise RuntimeError("illegal address")
            return values

        def resample_forward(self, x, axes):
            if axes[0].mode == "cubic":
                self.ruined = True
                raise RuntimeError("illegal address")
            return super().resample_forward(x, axes)

    return replace(with_kernels(Kernels), isolate=True)


def loses_the_last_element():
    class Kernels(OracleKernels):
        def to_host(self, array):
            copy = array.copy()
            copy.flat[4096:] = 0
            return copy

    return with_kernels(Kernels)


def without_operators():
    return with_kernels(HostMemory)


def float32_only():
    return replace(spec_ref.load_backend("reference"), dtypes={})


def declares_its_fault():
    return replace(off_by_one(), known_failures={"resample.one-factor-tuple": "off by one"})


def declares_nonsense():
    return replace(off_by_one(), known_failures={"resample.no-such-clause": "a typing error"})
