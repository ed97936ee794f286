"""Times a workload in rounds, in which the backend, the reference, a peer and a copy take turns."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

import spec_ref
from conformance.checks import Mismatch, NotMeasured
from conformance.kit import Kit
from conformance.timing import bandwidth
from conformance.timing.contestant import Contestant
from conformance.timing.estimates import FEWEST_SAMPLES, Estimate, estimate
from conformance.timing.measurement import Measurement, judge, too_slow
from conformance.timing.workload import Inputs, Workload
from conformance.tolerances import Expected
from spec_ref import Backend, UnsupportedOperator

# A round has as many calls as it takes to move this much, so that no cache holds it all.
ROUND_BYTES = 64 * 2**20
TINY_CALLS = 100
CASE_SECONDS = 2.0
RIVAL_SECONDS = 1.5
FEWEST_LONG_ROUNDS, FEWEST_ROUNDS, MOST_ROUNDS = 7, 10, 30
TRIAL_PARTS = 16
# After so many rounds, a backend that was always so many times slower is not waited for.
HOPELESS = {1: 10.0, 2: 4.0, 3: 2.0, 5: 1.5}
# A single round says nothing unless it lasts longer than a busy machine's pauses.
LONG_PAUSE = 0.5
NOTICEABLY_LATE = 1e-3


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
        if self.benchmark is None or self.benchmark.disabled:
            raise NotMeasured("benchmarking is disabled")
        if kit.flow is spec_ref and kit.device.partition(":")[0] == "cpu":
            raise NotMeasured("the reference is the yardstick")
        if kit.flow is spec_ref and not kit.subject.operator and kit.record_device == "cpu":
            return  # The reference's own reader, which is reported as inherited.

        workload = kind(kit, **arguments)
        moved = kind.compulsory_bytes(itemsize=workload.dtype.itemsize, **arguments)
        if kit.subject.operator and moved < ROUND_BYTES:
            workload.calls, workload.rehearsals = (
                -(-ROUND_BYTES // moved) if large else TINY_CALLS,
                1,
            )
        kit.tensor([0])  # Loads the device, whose kind decides how the copy is timed.
        on_host = kit.backend.uses_host_memory()
        with bandwidth.copy_timer(kit, moved * workload.calls, on_host) as time_copy:
            contest = _Contest(
                kit, workload, self.peer, reference_samples, time_copy if large else None
            )
            self.benchmark.pedantic(
                contest.own.run, setup=contest.next_round, rounds=contest.rounds
            )
            contest.end_round()
        found = contest.measurement(moved)
        kit.measurement = found.as_json()
        self.benchmark.extra_info.update(kit.measurement)
        if large:
            contest.refuse_late_work()
            judge(
                found,
                self.least_share,
                bandwidth.unreachable_share(on_host),
                self.baseline.get(kit.case.id),
            )


class _Contest:
    def __init__(
        self,
        kit: Kit,
        workload: Workload,
        peer: Backend | None,
        reference_samples: int | None,
        time_copy: Callable[[], float] | None,
    ) -> None:
        self._workload = workload
        self._time_copy = time_copy
        self._copy_seconds: list[float] = []
        self._reference_scale = workload.shape[0] / (reference_samples or workload.shape[0])
        reference = kit.on(spec_ref.load_backend("reference"))
        self.own = Contestant(kit, workload)
        self._reference = Contestant(reference, workload, reference_samples)
        inputs = self._fresh_inputs()
        is_long = kit.subject.operator and workload.calls == 1
        first_call = self._try_a_part(kit, reference, inputs) if is_long else 0.0
        self.own.warm_up(inputs)
        self._first_call = max(first_call, self.own.first_call)
        self._reference.warm_up(inputs)

        self._peer: Contestant | None = None
        self._peer_name, self._peer_note = peer.name if peer else "", ""
        if peer is not None:
            self._with_peer(lambda: self._enter_peer(kit.on(peer), inputs))

        # One round that does not count shows how many there is time for.
        began = time.perf_counter()
        self.own.get_ready(self._fresh_inputs())
        self.own.run()
        self.own.check()
        self._pilot = self.own.seconds.pop()
        self._give_up_if_hopeless([self._pilot], [self._reference.first_call])
        affordable = CASE_SECONDS / (time.perf_counter() - began)
        fewest = FEWEST_LONG_ROUNDS if self._pilot > LONG_PAUSE else FEWEST_ROUNDS
        self.rounds = int(np.clip(affordable, fewest, MOST_ROUNDS))

    def _try_a_part(self, kit: Kit, reference: Kit, inputs: list[Inputs]) -> float:
        """A whole call cannot be cut short once it has begun. Returns the first call's time."""
        samples = -(-self._workload.shape[0] // TRIAL_PARTS)
        own, yardstick = (Contestant(k, self._workload, samples) for k in (kit, reference))
        own.warm_up(inputs)
        if own.first_call > LONG_PAUSE / 2:
            yardstick.warm_up(inputs)
            for _ in range(2):
                own.run()
                yardstick.run()
            if min(own.seconds) > max(HOPELESS[2] * max(yardstick.seconds), LONG_PAUSE / 2):
                evidence = f"cut short, as a part of the batch takes {min(own.seconds):.3g} s"
                raise too_slow(max(yardstick.seconds) / min(own.seconds), evidence)
        return own.first_call

    def _enter_peer(self, kit: Kit, inputs: list[Inputs]) -> None:
        if reason := kit.unsupported_reason():
            raise UnsupportedOperator(reason)
        self._peer = Contestant(kit, self._workload)
        self._peer.warm_up(inputs)

    def _with_peer(self, action: Callable[[], None]) -> None:
        """A peer's failure is not the backend's."""
        try:
            action()
        except Mismatch:
            self._peer, self._peer_note = None, "its results are wrong"
        except Exception as error:
            self._peer, self._peer_note = None, str(error).partition("\n")[0]

    def _fresh_inputs(self) -> list[Inputs]:
        return [
            self._workload.fresh_inputs()
            for _ in range(self._workload.calls + self._workload.rehearsals)
        ]

    def _has_turn(self, rival: Contestant, scale: float = 1) -> bool:
        """A rival that is far behind takes fewer turns, spread over the rounds."""
        seconds = min([rival.first_call, *rival.seconds])
        far_behind = seconds * scale > 3 * self._pilot
        affordable = max(RIVAL_SECONDS / (seconds * self._workload.calls), FEWEST_SAMPLES)
        turns = affordable if far_behind else self.rounds
        return len(rival.seconds) < math.ceil(turns * (len(self.own.seconds) + 1) / self.rounds)

    def next_round(self) -> None:
        if self.own.seconds:
            self.end_round()
        inputs = self._fresh_inputs()

        def take_turn(rival: Contestant) -> None:
            rival.get_ready(inputs)
            rival.run()

        if self._has_turn(self._reference, self._reference_scale):
            take_turn(self._reference)
        if (peer := self._peer) is not None and self._has_turn(peer):
            self._with_peer(lambda: take_turn(peer))
        if self._time_copy is not None:
            self._copy_seconds.append(self._time_copy() / self._workload.calls)
        self.own.get_ready(inputs)

    def end_round(self) -> None:
        self.own.check()
        if len(self.own.seconds) == 1:
            self._compare_every_element()
        self._give_up_if_hopeless(self.own.seconds, self._reference.seconds)

    def _compare_every_element(self) -> None:
        """Coarsely, beside the close check of some parts, so that no part can be left undone."""
        share = 1e-2 if self._workload.dtype == np.float16 else 1e-3
        pairs = zip(self.own.batched_outputs(), self._reference.batched_outputs(), strict=True)
        for got, due in pairs:
            allowed = share * float(np.abs(due[0]).max())
            for sample, right in zip(got, due, strict=False):
                if not np.abs(sample - right).max() <= allowed:
                    self.own.kit.expect_values(got[: len(due)], Expected(due, allowed))

    def _give_up_if_hopeless(self, own: list[float], reference: list[float]) -> None:
        slowest = max(reference) * self._reference_scale
        hopeless = min(own) > HOPELESS.get(len(own), math.inf) * slowest
        if self._time_copy and hopeless and sum(own) * self._workload.calls > LONG_PAUSE:
            raise too_slow(slowest / min(own), f"cut short, as a call takes {min(own):.3g} s")

    def refuse_late_work(self) -> None:
        late, timed = map(statistics.median, (self.own.late_seconds, self.own.seconds))
        if late > max(timed, NOTICEABLY_LATE):
            raise Mismatch(
                got=f"{timed:.3g} s until synchronize returned, then {late:.3g} s to read a value",
                problem="work is deferred past synchronize",
            )

    def measurement(self, moved: int) -> Measurement:
        own = estimate(self.own.seconds)

        def over_own(seconds: list[float]) -> Estimate | None:
            return estimate(seconds).over(own) if seconds else None

        return Measurement(
            compulsory_bytes=moved,
            rounds=len(self.own.seconds),
            first_call=self._first_call,
            seconds=own,
            speedup=estimate(self._reference.seconds).times(self._reference_scale).over(own),
            share=over_own(self._copy_seconds),
            peer=self._peer_name,
            peer_speedup=over_own(self._peer.seconds if self._peer else []),
            peer_note=self._peer_note,
        )
