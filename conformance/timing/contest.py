"""The rounds of one workload, in which the backend, the reference, a peer and a copy take turns."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

import spec_ref
from conformance.harness.kit import Kit
from conformance.numerics.checks import Mismatch, bounded
from conformance.numerics.tolerances import Expected
from conformance.timing.contestant import Contestant
from conformance.timing.estimates import FEWEST_SAMPLES, Estimate, estimate
from conformance.timing.measurement import Measurement, too_slow
from conformance.timing.workload import Inputs, Windows, Workload
from spec_ref import Backend, UnsupportedOperator

CASE_SECONDS = 2.0
RIVAL_SECONDS = 1.5
FEWEST_LONG_ROUNDS, FEWEST_ROUNDS, MOST_ROUNDS = 7, 10, 30
TRIAL_PARTS = 16
# After so many rounds, a backend that was always so many times slower is not waited for.
HOPELESS = {1: 10.0, 2: 4.0, 3: 2.0, 5: 1.5}
# A single round says nothing unless it lasts longer than a busy machine's pauses.
LONG_PAUSE = 0.5
NOTICEABLY_LATE = 1e-3
# A device is given calls for as long as this, at a copy's speed. The tenth of a millisecond in
# which the host queues the first is then lost in it. A round's tensors are what the device copies
# in this time, which is under a third of the memory of any GPU that we know.
QUEUE_SECONDS = 4e-3
MOST_QUEUED = 32
# A contestant that is far from a copy's speed needs fewer calls to hide the host.
LONGEST_QUEUE_SECONDS = 5 * QUEUE_SECONDS
# A peer keeps its time while its errors are within so many times what the spec allows.
PEER_LENIENCY = 32


class _LenientKit(Kit):
    def expect_values(self, got: Any, expected: Any) -> None:
        if isinstance(expected, Expected):
            expected = expected._replace(allowed=PEER_LENIENCY * expected.allowed)
        super().expect_values(got, expected)


class Contest:
    """`make_workload` gives the workload with a batch of so many more samples."""

    def __init__(
        self,
        kit: Kit,
        make_workload: Callable[[int], Workload],
        moved: int,
        reference_samples: int | None,
        time_copy: Callable[[int], float] | None,
        peer: Backend | None,
    ) -> None:
        self._kit, self._moved, self._time_copy = kit, moved, time_copy
        self._workload = workload = make_workload(0)
        self._longer: Workload | None = None
        self._copy_seconds: list[float] = []
        self._reference_scale = workload.shape[0] / (reference_samples or workload.shape[0])
        self._peer: Contestant | None = None
        self._peer_name, self._peer_note = bounded(peer.name, 60) if peer else "", ""
        self._first_call = 0.0

        reference = kit.on(spec_ref.load_backend("reference"))
        self.own = Contestant(kit, workload)
        self._reference = Contestant(reference, workload, reference_samples)
        inputs = self._fresh_inputs()
        if kit.subject.operator and workload.calls == 1:
            self._try_a_part(reference, inputs)
        self.own.warm_up(inputs)
        self._first_call = max(self._first_call, self.own.first_call)
        self._reference.warm_up(inputs)
        if peer is not None:
            self._with_peer(lambda: self._enter_peer(peer, inputs))
        if time_copy and kit.subject.operator and not kit.backend.uses_host_memory():
            self._longer = make_workload(self._lengthen_queues(time_copy))

        # One round that does not count shows how many there is time for.
        began = time.perf_counter()
        self.own.get_ready(self._fresh_inputs())
        self.own.run()
        self.own.check()
        self._give_up_if_hopeless(self.own.seconds, [self._reference.first_call])
        self._pilot = self.own.withdraw_round()
        affordable = CASE_SECONDS / (time.perf_counter() - began)
        fewest = FEWEST_LONG_ROUNDS if self._pilot > LONG_PAUSE else FEWEST_ROUNDS
        self.rounds = int(np.clip(affordable, fewest, MOST_ROUNDS))

    def _try_a_part(self, reference: Kit, inputs: Sequence[Inputs]) -> None:
        """A whole call cannot be cut short once it has begun."""
        samples = -(-self._workload.shape[0] // TRIAL_PARTS)
        own, yardstick = (Contestant(k, self._workload, samples) for k in (self._kit, reference))
        own.warm_up(inputs)
        self._first_call = own.first_call
        if own.first_call > LONG_PAUSE / 2:
            yardstick.warm_up(inputs)
            for _ in range(2):
                own.run()
                yardstick.run()
            if min(own.seconds) > max(HOPELESS[2] * max(yardstick.seconds), LONG_PAUSE / 2):
                parts = self._workload.shape[0] / samples
                ours, theirs = ([parts * each for each in c.seconds] for c in (own, yardstick))
                evidence = f"a part of the batch takes {min(own.seconds):.3g} s"
                raise self._cut_short(ours, theirs, evidence)

    def _enter_peer(self, peer: Backend, inputs: Sequence[Inputs]) -> None:
        kit = self._kit.on(peer, _LenientKit)
        if reason := kit.unsupported_reason():
            raise UnsupportedOperator(reason)
        self._peer = Contestant(kit, self._workload)
        self._peer.warm_up(inputs)
        if (excess := PEER_LENIENCY * kit.allowance_used) > 1:
            self._peer_note = f"it is inexact, with {excess:.3g} times the allowed error"

    def _with_peer(self, action: Callable[[], None]) -> None:
        """A peer's failure is not the backend's."""
        try:
            action()
        except Mismatch:
            self._peer, self._peer_note = None, "its results are wrong"
        except Exception as error:
            self._peer, self._peer_note = None, bounded(str(error).partition("\n")[0], 300)

    def _lengthen_queues(self, time_copy: Callable[[int], float]) -> int:
        """Returns the most calls that a contestant now times."""
        copies = 1
        # The first estimate is mostly the host's time, if the device is fast.
        for _ in range(2):
            copies = min(math.ceil(QUEUE_SECONDS / max(time_copy(copies), 1e-9)), MOST_QUEUED)
        calls = min(copies * self._workload.calls, MOST_QUEUED)
        self.own.queue_up_to(calls, LONGEST_QUEUE_SECONDS)
        if (peer := self._peer) is not None:
            self._with_peer(lambda: peer.queue_up_to(calls, LONGEST_QUEUE_SECONDS))
        return max(contestant.calls for contestant in (self.own, self._peer) if contestant)

    def _fresh_inputs(self) -> Sequence[Inputs]:
        workload = self._workload
        if self._longer is not None:
            return Windows(self._longer.fresh_inputs(), workload.shape[0])
        return [workload.fresh_inputs() for _ in range(workload.calls + workload.rehearsals)]

    def _has_turn(self, rival: Contestant, scale: float = 1) -> bool:
        """A rival that is far behind takes fewer turns, spread over the rounds."""
        seconds = min([rival.first_call, *rival.seconds])
        far_behind = seconds * scale > 3 * self._pilot
        affordable = max(RIVAL_SECONDS / (seconds * rival.calls), FEWEST_SAMPLES)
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
            # One copy stands for as many calls as it takes to outgrow the cache.
            copies = math.ceil(self.own.calls / self._workload.calls)
            self._copy_seconds.append(self._time_copy(copies) / self._workload.calls)
        self.own.get_ready(inputs)

    def end_round(self) -> None:
        self.own.check()
        operator = self._kit.subject.operator
        # A random operator's results are its own, so only its workload can judge them.
        if len(self.own.seconds) == 1 and not (operator and operator.is_random):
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
                    self._kit.expect_values(got[: len(due)], Expected(due, allowed))

    def _give_up_if_hopeless(self, own: list[float], reference: list[float]) -> None:
        whole = [seconds * self._reference_scale for seconds in reference]
        hopeless = min(own) > HOPELESS.get(len(own), math.inf) * max(whole)
        if self._time_copy and hopeless and sum(own) * self.own.calls > LONG_PAUSE:
            raise self._cut_short(own, whole, f"a call takes {min(own):.3g} s")

    def _cut_short(self, own: list[float], reference: list[float], evidence: str) -> Mismatch:
        """The failure. The figures so far are kept for the report."""
        if self._time_copy and not self._copy_seconds:
            self._copy_seconds.append(self._time_copy(1) / self._workload.calls)
        self._kit.measurement = replace(self._figures(own, reference), cut_short=True).as_json()
        return too_slow(max(reference) / min(own), f"cut short, as {evidence}")

    def refuse_late_work(self) -> None:
        late, timed = map(statistics.median, (self.own.late_seconds, self.own.seconds))
        if late > max(timed, NOTICEABLY_LATE):
            raise Mismatch(
                got=f"{timed:.3g} s until synchronize returned, then {late:.3g} s to read a value",
                problem="work is deferred past synchronize",
            )

    def measurement(self) -> Measurement:
        reference = [seconds * self._reference_scale for seconds in self._reference.seconds]
        found = self._figures(self.own.seconds, reference)
        if self._kit.backend.uses_host_memory() or not self._kit.subject.operator:
            return found
        return replace(found, host_seconds=estimate(self.own.host_seconds).value)

    def _figures(self, own_seconds: list[float], reference: list[float]) -> Measurement:
        own = estimate(own_seconds)

        def over_own(seconds: list[float]) -> Estimate | None:
            return estimate(seconds).over(own) if seconds else None

        return Measurement(
            compulsory_bytes=self._moved,
            rounds=len(own_seconds),
            first_call=self._first_call,
            seconds=own,
            speedup=estimate(reference).over(own),
            share=over_own(self._copy_seconds),
            peer=self._peer_name,
            peer_speedup=over_own(self._peer.seconds if self._peer else []),
            peer_note=self._peer_note,
        )
