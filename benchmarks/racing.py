"""A race in this process between the Numba backend and several of PyTorch's forms."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import spec_ref
from conformance.harness.kit import Kit
from conformance.model.clause import Case
from conformance.numerics.checks import Mismatch
from conformance.timing.contestant import Contestant
from conformance.timing.estimates import estimate
from conformance.timing.workload import Workload

BACKEND = "numba"
ROUNDS = 7
# A round has as many calls as it takes to move this much, so that no cache holds it all.
ROUND_BYTES = 64 * 2**20


class Race(NamedTuple):
    seconds: float
    speedup: float
    """The time of PyTorch's best form over the backend's."""


def _race(kits: list[Kit], kind: type[Workload], arguments: Mapping[str, Any]) -> Race:
    workload = kind(kits[0], **arguments)
    workload.calls = -(-ROUND_BYTES // kind.compulsory_bytes(itemsize=4, **arguments))
    workload.rehearsals = 1
    own, *peers = (Contestant(kit, workload) for kit in kits)
    for turn in range(ROUNDS):
        inputs = [workload.fresh_inputs() for _ in range(workload.calls + workload.rehearsals)]
        if turn == 0:
            own.warm_up(inputs)
            for peer in peers:
                # PyTorch's time counts even where its results are outside the tolerances.
                with contextlib.suppress(Mismatch):
                    peer.warm_up(inputs)
        for contestant in (*peers, own):
            contestant.get_ready(inputs)
            contestant.run()
        # A form that is twice as slow as another in every round so far is not the best.
        if turn > 0:
            slowest = min(max(peer.seconds) for peer in peers)
            peers = [peer for peer in peers if min(peer.seconds) < 2 * slowest]
    own.check()
    seconds, *others = (estimate(contestant.seconds).value for contestant in (own, *peers))
    return Race(seconds, min(others) / seconds)


def race(
    case: Case,
    arguments: Mapping[str, Any],
    peers: Sequence[spec_ref.Backend],
    class_name: str | None = None,
) -> Race:
    """The workload of a timed case with these arguments, on its own class or the one named."""
    subject = replace(case, class_name=class_name or case.class_name)
    with tempfile.TemporaryDirectory() as scratch:
        backends = spec_ref.load_backend(BACKEND), *peers
        kits = [Kit(backend, subject, Path(scratch)) for backend in backends]
        return _race(kits, Workload.of(case), arguments)
