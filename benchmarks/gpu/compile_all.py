"""Fills CuPy's disk cache on all cores, so that no later stage waits for the compiler."""

from __future__ import annotations

import importlib
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import spec_ref
from benchmarks.gpu.stages import NO_DEVICE
from conformance.timing.bandwidth import usable_cores

# Each holds a context on the device.
MOST_PROCESSES = 16


def _variants(backend: str) -> list[Any]:
    spec_ref.load_backend(backend)
    return importlib.import_module("spec_ref_cupy.launcher").VARIANTS


def _compile(backend: str, first: int, step: int) -> int:
    return len([variant.function for variant in _variants(backend)[first::step]])


def main(backend: str) -> None:
    try:
        device_name = spec_ref.load_backend(backend).device_name
    except spec_ref.BackendUnavailable as error:
        print(error)
        sys.exit(NO_DEVICE)
    count = min(usable_cores(), MOST_PROCESSES)
    with ProcessPoolExecutor(count, multiprocessing.get_context("spawn")) as pool:
        total = sum(pool.map(_compile, [backend] * count, range(count), [count] * count))
    print(f"{total} kernel variants are compiled for {device_name}")


if __name__ == "__main__":
    main(sys.argv[1])
