"""Show the installed backends. Each is started, so that one which cannot start says why."""

from __future__ import annotations

import argparse
from collections import deque
from contextlib import ExitStack

from conformance.cli import say
from conformance.runner import preflight, processes
from conformance.runner.preflight import Choice
from conformance.runner.processes import Child
from conformance.timing.bandwidth import usable_cores
from spec_ref import BackendUnavailable
from spec_ref.backend import backend_names

START_SECONDS = 120


def describe(parser: argparse.ArgumentParser) -> None:
    """It takes no arguments."""


def _state(choice: Choice, child: Child) -> str:
    try:
        found = preflight.await_answer(child, choice, START_SECONDS)
    except BackendUnavailable as error:
        return f"cannot start: {error}"
    return f"ready on {found.device}" + (f" ({found.device_name})" if found.device_name else "")


def main(options: argparse.Namespace) -> int:
    waiting = deque(Choice(name, None, []) for name in backend_names())
    width = max(len(choice.name) for choice in waiting) + 2
    starting: deque[tuple[Choice, Child]] = deque()
    with ExitStack() as stack:
        while waiting or starting:
            while waiting and len(starting) < usable_cores():
                choice, scratch = waiting.popleft(), stack.enter_context(processes.scratch_folder())
                child = stack.enter_context(preflight.start(choice, scratch, START_SECONDS))
                starting.append((choice, child))
            choice, child = starting.popleft()
            state = _state(choice, child).strip().replace("\n", "\n" + " " * width)
            say(choice.name.ljust(width) + state)
    return 0
