"""Draws programs, class by class, until one fails or the time is up, and shrinks a failure."""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, zip_longest
from pathlib import Path
from typing import NamedTuple

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity

from conformance.corpus import programs
from conformance.corpus.programs import Program
from conformance.fuzz import strategies
from conformance.fuzz.targets import Targets, forward
from conformance.model.outcome import Outcome, Status
from conformance.runner import replay_files
from conformance.runner.executor import Executor
from conformance.runner.preflight import Choice
from conformance.runner.replay_files import Replay, Task
from spec_ref import BackendUnavailable

PROGRAMS_A_TURN = 20
# Beyond the time for the search, so that a failure found late is still made small.
SHRINKING_SECONDS = 90

SETTINGS = hypothesis.settings(
    max_examples=PROGRAMS_A_TURN,
    deadline=None,
    database=None,
    derandomize=False,
    phases=[Phase.generate, Phase.shrink],
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
    verbosity=Verbosity.quiet,
)


class Finding(NamedTuple):
    program: Program
    message: str
    earlier: Sequence[Task]
    """What its process had run before it."""


class _Failed(Exception):
    pass


class _EndOfTurn(BaseException):
    """Not an Exception, which Hypothesis would take for the program's failure."""


class _Broken(BaseException):
    """Carries an error that is no fault of the program's past Hypothesis."""


def _shorter(program: Program) -> Iterator[Program]:
    """Legal programs that lack one call, or all that comes before some new module."""
    steps = program["steps"]
    for place, step in reversed(list(enumerate(steps))):
        if step["do"] == "remake":
            yield program | {"options": step["options"], "steps": steps[place + 1 :]}
        elif step["do"] == "call":
            yield program | {"steps": steps[:place] + steps[place + 1 :]}


class Search:
    def __init__(
        self, choice: Choice, executor: Executor, targets: Targets, path: Path, seconds: float
    ) -> None:
        """Until one fails, each program is in the replay file `path` before it runs."""
        self._choice, self._executor, self._path = choice, executor, path
        self._end = time.monotonic() + seconds
        self.targets = targets
        self.finding: Finding | None = None

    def save(self, program: Program, message: str = "", earlier: Sequence[Task] = ()) -> None:
        """Only a finding has a message."""
        case = programs.case_for(program).id
        replay = Replay(case, self._choice, message, program=program, earlier=[*earlier])
        replay_files.write(self._path, replay)

    def _try(self, program: Program) -> Outcome:
        if time.monotonic() > self._end:
            raise _EndOfTurn
        try:
            if self.finding is None:
                self.save(program)
            earlier = list(self._executor.history)
            outcome = self._executor.run(program).outcome
            if outcome.status is Status.FAILED:
                self.save(program, outcome.message)
        except (OSError, BackendUnavailable) as error:
            raise _Broken(error) from None
        if outcome.status is Status.FAILED:
            if self.finding is None:
                self._end = time.monotonic() + SHRINKING_SECONDS
            # While it shrinks, Hypothesis tries only programs that are simpler than the last.
            self.finding = Finding(program, outcome.message, earlier)
            raise _Failed
        return outcome

    def _attempt(self, drawn: Program, variant: str) -> None:
        program = self.targets.fitted(drawn, variant)
        while program is not None:
            outcome = self._try(program)
            is_refused = self.finding is None and self.targets.count(program, variant, outcome)
            program = forward(program) if is_refused else None

    def _drop_steps(self) -> None:
        """Hypothesis cannot drop an early call from which it drew a later one."""
        while self.finding is not None:
            try:
                for shorter in _shorter(self.finding.program):
                    self._try(shorter)
            except _Failed:
                continue
            except _EndOfTurn:
                pass
            return

    def run(self, seed: int, show: Callable[[], None]) -> None:
        """`show` is called after each turn."""
        # Each variant has its own turn, since Hypothesis's draws within one are much alike.
        by_class = defaultdict(list)
        for name, variant in self.targets.dtypes():
            by_class[name].append((name, variant))
        turns = [pair for row in zip_longest(*by_class.values()) for pair in row if pair]
        for turn, (name, variant) in enumerate(cycle(turns)):
            dtypes = self.targets.dtypes()
            if self.finding or time.monotonic() > self._end or not dtypes:
                return
            if (name, variant) not in dtypes:
                continue

            def attempt(program: Program) -> None:
                self._attempt(program, variant)  # noqa: B023 - it runs within this turn

            drawn = strategies.programs(programs.drawable()[name], variant, dtypes[name, variant])
            test = hypothesis.given(drawn)(attempt)
            # A failure that does not come back is flaky to Hypothesis, and a finding all the same.
            try:
                with contextlib.suppress(_Failed, _EndOfTurn, hypothesis.errors.Flaky):
                    hypothesis.seed(seed + turn)(SETTINGS(test))()
                self._drop_steps()
            except _Broken as broken:
                raise broken.args[0] from None
            show()
