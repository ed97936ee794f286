"""Times a workload as a run's options say, and judges the figures."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import spec_ref
from conformance.harness.kit import Kit
from conformance.numerics.checks import NotMeasured
from conformance.timing import bandwidth
from conformance.timing.contest import Contest
from conformance.timing.measurement import Measurement, judge, refuse_unreachable
from conformance.timing.products import can_multiply, product_floor
from conformance.timing.workload import Workload
from spec_ref import Backend

# A round has at least as many calls as it takes to move this much, so that no cache holds it all.
ROUND_BYTES = 64 * 2**20
TINY_CALLS = 100


@dataclass(frozen=True)
class Bench:
    """What a run's options say of timing."""

    benchmark: Any
    """pytest-benchmark's fixture, which drives the rounds and keeps the backend's times."""
    peer: Backend | None
    least_share: float
    baseline: Mapping[str, Measurement]

    def measure(
        self,
        kit: Kit,
        kind: type[Workload],
        large: bool,
        reference_samples: int | None = None,
        **arguments: Any,
    ) -> None:
        if kit.backend.emulated:
            raise NotMeasured("an emulator says nothing of speed")
        if self.benchmark.disabled:
            raise NotMeasured("benchmarking is disabled")
        if kit.flow is spec_ref and kit.device.partition(":")[0] == "cpu":
            raise NotMeasured("the reference is the yardstick")
        if kit.flow is spec_ref and not kit.subject.operator and kit.record_device == "cpu":
            return  # The reference's own reader, which is reported as inherited.

        moved = kind.compulsory_bytes(itemsize=np.dtype(kit.dtype).itemsize, **arguments)
        is_short = bool(kit.subject.operator) and moved < ROUND_BYTES
        calls = (-(-ROUND_BYTES // moved) if large else TINY_CALLS) if is_short else 1

        def make_workload(more_samples: int) -> Workload:
            samples, *rest = arguments["shape"]
            longer: dict[str, Any] = arguments | {"shape": (samples + more_samples, *rest)}
            workload = kind(kit, **longer)
            workload.calls, workload.rehearsals = calls, int(is_short)
            return workload

        kit.tensor([0])  # Loads the device, whose kind decides how it is timed.
        on_host = kit.backend.uses_host_memory()
        timer = bandwidth.copy_timer(kit, moved * calls, on_host) if large else nullcontext()
        with timer as time_copy:
            contest = Contest(kit, make_workload, moved, reference_samples, time_copy, self.peer)
            self.benchmark.pedantic(
                contest.own.run, setup=contest.next_round, rounds=contest.rounds
            )
            contest.end_round()
        found = contest.measurement()
        of_copy = found.share
        if of_copy and (products := kind.products(**arguments)) and can_multiply(kit):
            passes = 3 if arguments.get("backward") else 1
            floor = product_floor(kit, kit.dtype).times(passes * products)
            found = replace(found, share=max(of_copy, floor.over(found.seconds)))
        kit.measurement = found.as_json()
        self.benchmark.extra_info.update(kit.measurement)
        if of_copy:
            contest.refuse_late_work()
            # TF32 and Winograd's method can beat the product floor many times, but not the copy.
            refuse_unreachable(of_copy, bandwidth.unreachable_share(on_host))
            judge(found, self.least_share, self.baseline.get(kit.case.id))
