"""Show the installed backends. Each is started, so that one which cannot start says why."""

from __future__ import annotations

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from conformance.runner import preflight
from conformance.timing.bandwidth import usable_cores
from spec_ref import BackendUnavailable
from spec_ref.backend import backend_names

START_SECONDS = 120


def describe(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def _state(name: str) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        try:
            found = preflight.run(preflight.Choice(name, None, []), Path(scratch), START_SECONDS)
        except BackendUnavailable as error:
            return f"cannot start: {error}"
    return f"ready on {found.device}" + (f" ({found.device_name})" if found.device_name else "")


def main(options: argparse.Namespace) -> int:
    names = backend_names()
    width = max(map(len, names)) + 2
    with ThreadPoolExecutor(usable_cores()) as threads:
        for name, state in zip(names, threads.map(_state, names), strict=True):
            print(name.ljust(width) + state.strip().replace("\n", "\n" + " " * width), flush=True)
    return 0
