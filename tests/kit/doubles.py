"""Backends for the command's tests: ``tests.kit.doubles:NAME``."""

import os
import time
from dataclasses import replace

from conformance.starter import Kernels, resample
from tests.running import with_kernels

MARKUP = '<script>alert(1)</script> & "]]> \x00\x1b[31m \udc80 [bold]'


def _resampling(when, action):
    def resample_forward(x, axes):
        y = resample.resample_forward(x, axes)
        if when(x, axes):
            action(y)
        return y

    kernels = Kernels()
    kernels.resample_forward = resample_forward
    return replace(with_kernels(lambda: kernels), isolate=True)


def _spoil_last_column(y):
    y[..., -1] += 1


def _wrong_at(widths):
    return _resampling(
        lambda x, axes: axes[0].mode in ("linear", "cubic") and axes[-1].source in widths,
        _spoil_last_column,
    )


def rare_fault():
    """A stored replay file names this one."""
    return _wrong_at(range(33, 48))


def unswept_fault():
    """No case of the corpus has these widths."""
    return _wrong_at(range(41, 48))


def rare_crash():
    return _resampling(lambda x, axes: axes[0].mode == "area", lambda y: os.abort())


def last_column():
    return _resampling(lambda x, axes: True, _spoil_last_column)


def slow():
    return _resampling(lambda x, axes: True, lambda y: time.sleep(0.5))


def full_of_markup():
    def refuse(y):
        raise RuntimeError(MARKUP)

    backend = _resampling(lambda x, axes: True, refuse)
    known = {"resample.cubic": MARKUP}
    return replace(backend, device_name=MARKUP, versions={MARKUP: MARKUP}, known_failures=known)
