"""Backends that do what real SDKs do to their process: ``tests.runner.unruly:NAME``.

None sets ``isolate``. Each process that they are in or start is noted in the folder ``PIDS``.
"""

import ctypes
import errno
import functools
import multiprocessing
import os
import sys
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import spec_ref
from spec_ref.kernels.host import OracleKernels
from tests.running import with_kernels

ESCAPES = "\x1b]0;title\x07\x1b[2J\x9b2J"
_pools = []


def _note(pid):
    if folder := os.environ.get("PIDS"):
        Path(folder, str(pid)).touch()


def _before_kernels(action):
    class Kernels(OracleKernels):
        def resample_forward(self, x, axes):
            action()
            return super().resample_forward(x, axes)

        def instance_norm_forward(self, *operands):
            action()
            return super().instance_norm_forward(*operands)

    return with_kernels(Kernels)


def _start_helpers():
    """One in a pool, and one that leaves the session, as a daemon does. Both hold our pipes."""
    _pools.append(ProcessPoolExecutor(1, multiprocessing.get_context("fork")))
    _note(_pools[-1].submit(os.getpid).result())
    if (pid := os.fork()) == 0:
        os.setsid()
        time.sleep(300)
        os._exit(0)
    _note(pid)
    _note(os.getpid())


def calls_exit():
    return _before_kernels(lambda: ctypes.CDLL(None).exit(0))


def forks_and_segfaults():
    return _before_kernels(lambda: (_start_helpers(), ctypes.string_at(0)))


def forks_and_hangs():
    return _before_kernels(lambda: (_start_helpers(), time.sleep(300)))


def hangs_at_start():
    _start_helpers()
    time.sleep(300)


def leaves_a_thread():
    """From its first kernel on, so the preflight is quick."""

    @functools.cache
    def start():
        _note(os.getpid())
        threading.Thread(target=time.sleep, args=[300], daemon=False).start()

    return _before_kernels(start)


def aborts():
    return replace(_before_kernels(os.abort), dtypes={"resample": ["float16"]})


def keeps_stale_plans():
    """Its plans are cached by shape alone, though they depend on ``align_corners`` too."""
    plans = {}

    class Kernels(OracleKernels):
        def resample_forward(self, x, axes):
            key = tuple((axis.mode, axis.source, axis.target) for axis in axes)
            return super().resample_forward(x, plans.setdefault(key, axes))

    return with_kernels(Kernels)


def wears_out():
    """Each of its processes is wrong from its eighth call, which is more than a program makes."""
    calls = []

    class Kernels(OracleKernels):
        def resample_forward(self, x, axes):
            calls.append(None)
            return super().resample_forward(x, axes) + 1000 * (len(calls) >= 8)

    return with_kernels(Kernels)


def fills_the_disk():
    def write():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "cache/kernel.so")

    return _before_kernels(write)


def shouts():
    def fail():
        print(ESCAPES, "x" * 1_700_000)
        print(ESCAPES, file=sys.stderr)
        raise RuntimeError(f"{ESCAPES} first words {'x' * 1_700_000} last words")

    warnings.warn(ESCAPES, stacklevel=1)
    launches = {f"[/idle] :smile: {ESCAPES}": 0}
    return replace(_before_kernels(fail), name=f"[/b]{ESCAPES}", kernel_launches=lambda: launches)


def shouts_at_start():
    raise spec_ref.BackendUnavailable(ESCAPES)


def oddly_named():
    return replace(spec_ref.load_backend("reference"), name=f"acme[/opt/sdk]{ESCAPES}")
