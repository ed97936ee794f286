"""Timing with a queue of calls, on a simulated device: cheats still fail, and the host is named."""

import numpy as np
import pytest

from conformance import corpus
from conformance.model.outcome import Status
from conformance.timing.measurement import Measurement
from tests.timing.simulated import ORACLE, simulate

NORM = corpus.all_cases()["InstanceNorm2d.forward-speed.norm-past-cache-14x14-float32"]
OBSERVER = corpus.all_cases()[
    "MovingAverageMinMaxObserver.forward-speed.observer-past-cache-affine-float32"
]
HOST_SECONDS = 30e-6


@pytest.mark.parametrize(("host_seconds", "is_bound"), [(HOST_SECONDS, False), (400e-6, True)])
def test_a_call_that_the_host_bounds_is_marked(monkeypatch, tmp_path, host_seconds, is_bound):
    found = Measurement.from_json(
        simulate(monkeypatch, tmp_path, NORM, host_seconds, 1).measurement
    )
    assert found.is_host_bound is is_bound
    assert found.host_seconds == pytest.approx(host_seconds)


def recalling(key, kernel="instance_norm_forward", forgets_on_a_write=False):
    def alter(honest):
        results = {}

        def recall(self, x, *rest):
            if key(x) not in results:
                results[key(x)] = x, getattr(honest, kernel)(self, x, *rest)
            return results[key(x)][1]

        def copy_into(self, destination, source):
            if forgets_on_a_write:
                results.clear()
            honest.copy_into(self, destination, source)

        return type("Recalling", (honest,), {kernel: recall, "copy_into": copy_into})

    return alter


def working_ahead(honest):
    ready, settings = {}, []

    class Kernels(honest):
        def copy_into(self, destination, source):
            super().copy_into(destination, source)
            if settings and source.ndim == 4:
                planes = source.reshape(*source.shape[:2], -1)
                ready[destination.ctypes.data] = ORACLE["instance_norm_forward"](
                    self, planes, *settings
                )

        def instance_norm_forward(self, x, *rest):
            settings[:] = rest
            return ready.get(x.ctypes.data) or super().instance_norm_forward(x, *rest)

    return Kernels


def deferring(honest):
    queued = []

    class Kernels(honest):
        def instance_norm_forward(self, x, *rest):
            y, compute = np.empty_like(x), super().instance_norm_forward
            queued.append(lambda: np.copyto(y, compute(x, *rest)[0]))
            return y, None

        def to_host(self, array):
            while queued:
                queued.pop(0)()
            return array

    return Kernels


@pytest.mark.parametrize(
    ("case", "cheat", "says"),
    [
        (NORM, recalling(lambda x: x.ctypes.data), "elements are wrong"),
        (NORM, recalling(np.shape, forgets_on_a_write=True), "elements are wrong"),
        (OBSERVER, recalling(np.shape, "observe", forgets_on_a_write=True), "elements are wrong"),
        (NORM, working_ahead, "the hardware cannot reach that rate"),
        (NORM, deferring, "deferred past synchronize"),
    ],
)
def test_a_queue_hides_no_cheat(monkeypatch, tmp_path, case, cheat, says):
    outcome = simulate(monkeypatch, tmp_path, case, HOST_SECONDS, 1, cheat)
    assert outcome.status is Status.FAILED and says in outcome.message, outcome.message


def test_a_cache_that_is_never_stale_gains_nothing(monkeypatch, tmp_path):
    cheat = recalling(lambda x: x.ctypes.data, forgets_on_a_write=True)
    outcome = simulate(monkeypatch, tmp_path, NORM, HOST_SECONDS, 0.5, cheat)
    assert Measurement.from_json(outcome.measurement).share.value == pytest.approx(0.5, abs=0.02)
