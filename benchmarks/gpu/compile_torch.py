"""Runs each workload once on PyTorch, so that the timed run finds its compiled code on disk."""

from __future__ import annotations

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor

import spec_ref
from benchmarks.gpu.workloads import Prepared, arguments_of, tensor_cases
from conformance.numerics.checks import Mismatch
from conformance.timing.bandwidth import usable_cores

MOST_PROCESSES = 10


def _run(number: int, rehearsing: bool) -> bool:
    """Whether the results are within the spec's tolerances."""
    device, case = "cpu" if rehearsing else "cuda", tensor_cases()[number]
    peer = spec_ref.load_backend("benchmarks.gpu.quickest_torch:backend", device)
    try:
        Prepared(peer, case, small=rehearsing).check()
    except Mismatch as mismatch:
        print(f"PyTorch is outside the tolerances in {case.id}: {mismatch.lines}")
        return False
    return True


def main(rehearsing: bool, profiles: list[str]) -> None:
    # Made small, the workloads that differ only in their batch are the same.
    numbers = {
        repr((case.class_name, case.dtype, arguments_of(case, rehearsing))): number
        for number, case in enumerate(tensor_cases())
        if case.profile in profiles
    }.values()
    count, processes = len(numbers), min(usable_cores(), MOST_PROCESSES)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("spawn")) as pool:
        right = sum(pool.map(_run, numbers, [rehearsing] * count))
    print(f"PyTorch has run {count} workloads, {right} of them within the tolerances")


if __name__ == "__main__":
    main(rehearsing=sys.argv[1] != "cupy", profiles=sys.argv[2:])
