"""How the Numba backend's time and memory grow, and what a size just off the benchmark's costs."""

from __future__ import annotations

import tempfile
import tracemalloc
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import spec_ref
import spec_ref_numba
from conformance import corpus
from conformance.harness.kit import Kit
from conformance.timing.contestant import Contestant
from conformance.timing.workload import Workload

# Three times a large last-level cache.
BASE_BYTES = 100 * 2**20
ROUNDS = 7


class Growth(NamedTuple):
    time_ratio: float
    """For ten times the input."""
    scratch_bytes: int
    """The most memory in use beyond inputs and outputs, at ten times the input."""
    off_size_ratio: float
    """The time for each byte of the worst nearby size or factor, over the workload's own."""


def _growth(kit: Kit, kind: type[Workload], given: dict[str, Any]) -> Growth:
    def moved(arguments: dict[str, Any]) -> int:
        return kind.compulsory_bytes(itemsize=4, **arguments)

    def seconds(*variants: dict[str, Any]) -> tuple[list[float], int]:
        workloads = [kind(kit, **arguments) for arguments in variants]
        contestants = [Contestant(kit, workload) for workload in workloads]
        for contestant, workload in zip(contestants, workloads, strict=True):
            contestant.warm_up([workload.fresh_inputs()])
        for _ in range(ROUNDS):
            for contestant in contestants:
                for _ in range(2):  # The first finds its buffers, which the others may evict.
                    contestant.outputs = []
                    contestant.run()
                contestant.outputs = []
        return [median(c.seconds[1::2]) for c in contestants], _scratch(contestants[-1])

    samples, *rest = given["shape"]
    samples = -(-samples * BASE_BYTES // moved(given))
    base = given | {"shape": (samples, *rest)}
    (once, tenfold), scratch = seconds(base, base | {"shape": (10 * samples, *rest)})
    nearby = [base, *_nearby(base)]
    own, *others = (t / moved(a) for t, a in zip(seconds(*nearby)[0], nearby, strict=True))
    return Growth(tenfold / once, scratch, max(others) / own)


def _scratch(contestant: Contestant) -> int:
    spec_ref_numba.release_memory()
    tracemalloc.start()
    contestant.run()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak - sum(output.numpy().nbytes for output in contestant.outputs[0])


def _nearby(base: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for step in (-1, 1):
        if "crop_w" in base:
            yield base | {"crop_h": base["crop_h"] + step, "crop_w": base["crop_w"] + step}
        else:
            yield base | {"shape": (*base["shape"][:2], *(n + step for n in base["shape"][2:]))}
        if "scale_factor" in base:
            yield base | {"scale_factor": base["scale_factor"] + step / 10}


def measure(case_id: str) -> Growth:
    case = corpus.all_cases()[case_id]
    with tempfile.TemporaryDirectory() as scratch:
        kit = Kit(spec_ref.load_backend("numba"), case, Path(scratch))
        return _growth(kit, Workload.of(case), dict(case.arguments))
