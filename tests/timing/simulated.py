"""An asynchronous device on a simulated clock, with small tensors that stand for large ones."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from conformance.harness.execution import run_case
from conformance.timing import bandwidth, bench, contest, contestant
from conformance.timing.workload import PAST_CACHE_BYTES, Workload
from spec_ref.kernels.host import OracleKernels
from tests.running import with_kernels

BYTES_PER_SECOND = 3e12
# The host's time for a copy, for a wait, and for the first call after it has slept.
COPY_SECONDS, WAIT_SECONDS, WAKING_SECONDS = 10e-6, 10e-6, 200e-6
REFERENCE_SECONDS = 0.1
KERNELS = (
    "instance_norm_forward",
    "instance_norm_backward",
    "resample_forward",
    "resample_backward",
    "crop_mirror_normalize",
    "observe",
)
ORACLE = {name: getattr(OracleKernels, name) for name in KERNELS}


class Clock:
    """It stands for the module ``time``."""

    def __init__(self):
        self.now = self.device_free_at = 0.0
        self.is_cold = True

    def perf_counter(self):
        return self.now

    def process_time(self):
        return 0.0

    def sleep(self, seconds):
        self.now, self.is_cold = self.now + seconds, True

    def queue(self, host_seconds, device_seconds):
        """The device can start only when the host has done its part."""
        self.now += host_seconds + WAKING_SECONDS * self.is_cold
        self.is_cold = False
        self.device_free_at = max(self.device_free_at, self.now) + device_seconds

    def synchronize(self):
        self.now = max(self.now, self.device_free_at) + WAIT_SECONDS


def shrunk(case):
    arguments = dict(case.arguments)
    rank, is_crop = len(arguments["shape"]), "crop_h" in arguments
    arguments["shape"] = (2, 6, 6, 3) if is_crop else (2, 2, 4, 4, 4)[:rank]
    small = {"crop_h": 4, "crop_w": 4, "size": (7, 7), "reference_samples": 1}
    return replace(case, arguments={name: small.get(name, v) for name, v in arguments.items()})


def moved_bytes(case):
    arguments = {name: v for name, v in case.arguments.items() if name != "reference_samples"}
    itemsize = np.dtype(case.dtype).itemsize
    return Workload.of(case).compulsory_bytes(itemsize=itemsize, **arguments)


def _drive(target, setup, rounds):
    for _ in range(rounds):
        setup()
        target()


def simulate(monkeypatch, tmp_path, case, host_seconds, speed, alter=lambda kernels: kernels):
    """The outcome on a device whose kernels run at `speed` times the rate of its copy."""
    clock, small = Clock(), shrunk(case)
    scale, launches = moved_bytes(case) / moved_bytes(small), 1 + ("backward" in case.id)
    for module in (contest, contestant):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(bench, "ROUND_BYTES", round(bench.ROUND_BYTES / scale))
    monkeypatch.setattr(bandwidth, "PAST_CACHE_BYTES", PAST_CACHE_BYTES / scale)

    def taking(name, spend):
        return lambda *operands: (spend(), ORACLE[name](*operands))[1]

    def launch():
        clock.queue(
            host_seconds / launches, moved_bytes(case) / launches / BYTES_PER_SECOND / speed
        )

    def copy_into(self, destination, source):
        clock.queue(COPY_SECONDS, 2 * source.nbytes * scale / BYTES_PER_SECOND)
        destination[...] = source

    methods = {name: taking(name, launch) for name in KERNELS}
    members = methods | {"copy_into": copy_into, "uses_host_memory": False}
    backend = with_kernels(alter(type("Simulated", (OracleKernels,), members)))
    for name in KERNELS:
        monkeypatch.setattr(
            OracleKernels, name, taking(name, lambda: clock.sleep(REFERENCE_SECONDS))
        )
    fixture = SimpleNamespace(disabled=False, extra_info={}, pedantic=_drive)
    backend = replace(backend, synchronize=clock.synchronize)
    return run_case(backend, small, tmp_path, bench.Bench(fixture, None, 0, {}))
