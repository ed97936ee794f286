"""The audit of a user's network, in a process of its own, so that a crash too names its layer."""

from __future__ import annotations

import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import spec_ref
from conformance.audit import replaying
from conformance.audit.audits import auditing
from conformance.audit.calls import Call, Listener
from conformance.audit.instances import BadModel, Instance
from conformance.audit.leaf_call import is_leaf
from conformance.audit.timing import Timings
from conformance.harness.kernel_calls import KernelCalls
from conformance.harness.kit import Kit
from conformance.model.cells import Cell
from conformance.model.outcome import Description, Outcome, Status
from conformance.numerics.checks import bounded
from conformance.report.model_results import ModelResults
from conformance.runner import preflight, processes
from conformance.runner.preflight import Choice
from conformance.runner.processes import STARTUP_TIMEOUTS, Child, Lost
from spec_ref import Backend
from spec_ref.core.devices import kernels_for

SUITE = str(Path(__file__).parents[1])


@dataclass(frozen=True)
class Request:
    choice: Choice
    path: Path
    function: str
    backward: bool
    is_timed: bool
    seconds: float | None
    """For one call."""


# What the child sends. An `Outcome` belongs to the latest `Call`.


class Stage(NamedTuple):
    name: str
    total: int
    is_timed: bool = False


class Survey(NamedTuple):
    cells: Counter[Cell]
    judges_leaves: bool


class End(NamedTuple):
    by_default: Counter[str]
    untimed: str = ""
    """Why nothing was timed."""
    problem: str = ""
    """Why the model cannot be run at all."""


@dataclass
class _Sender(Listener):
    pipe: Connection
    seconds: float | None
    spoilt: set[str] = field(default_factory=set)
    latest: Call | None = None

    def _announce(self, call: Call) -> None:
        if call is not self.latest:
            self.pipe.send(call)
        self.latest = call

    @contextmanager
    def during(self, call: Call) -> Iterator[None]:
        self._announce(call)
        with processes.watchdog(self.seconds):
            yield

    def note(self, call: Call, outcome: Outcome) -> None:
        self._announce(call)
        self.pipe.send(outcome)
        if outcome.status is not Status.PASSED:
            self.spoilt.add(call.path)


def _trail(error: BaseException) -> str:
    """Without the suite's own frames."""
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith((SUITE, "<frozen"))]
    return "".join(
        [*traceback.format_list(theirs), *traceback.format_exception_only(error)]
    ).rstrip()


def _built(request: Request, backend: Backend, scratch: Path) -> Instance:
    kit = Kit(backend, replaying.case_for({}), scratch)
    try:
        return Instance(kit, request.path, request.function)
    except (BadModel, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise BadModel(f"the model cannot be built on {backend.name}:\n{_trail(error)}") from None


def _surveyed(reference: Instance, backward: bool) -> tuple[Counter[Cell], int]:
    """The kernel calls that it makes, and the number of calls of leaf modules."""
    calls, leaves = KernelCalls(), list[str]()

    def counted(path: str, forward: Any, arguments: Any, named: Any) -> Any:
        leaves.extend([path] * is_leaf(reference.modules[path]))
        return forward(*arguments, **named)

    try:
        with calls.watching(kernels_for("cpu")), reference.intercepting(counted):
            reference.run(backward)
    except (BadModel, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        raise BadModel(f"the model does not run on the reference:\n{_trail(error)}") from None
    return Counter(calls.cells), len(leaves) * (1 + backward)


def _why_untimed(request: Request, backend: Backend) -> str:
    if not request.is_timed:
        return "--no-timing"
    if backend.emulated:
        return "an emulator says nothing of speed"
    is_reference = backend.flow is spec_ref and backend.device.partition(":")[0] == "cpu"
    return "the reference is the yardstick" * is_reference


def _audit(sender: _Sender, request: Request, backend: Backend, scratch: Path) -> End:
    sender.pipe.send(Stage("running it on the reference", 0))
    reference = _built(request, spec_ref.load_backend("reference"), scratch)
    cells, leaves = _surveyed(reference, request.backward)
    sender.pipe.send(Survey(cells, judges_leaves := backend.flow is not spec_ref))
    own, timings = _built(request, backend, scratch), None
    if not (untimed := _why_untimed(request, backend)):
        peer = request.choice.load_peer()
        rival = None if peer is None else _built(request, peer, scratch)
        timings = Timings(own, reference, rival, request.backward)

    sender.pipe.send(Stage("judging calls", leaves if judges_leaves else cells.total()))
    try:
        with auditing(own, sender, timings) as by_default:
            own.run(request.backward)
    except (BadModel, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        return End(
            Counter(), problem=f"outside any judged call, on {backend.name}:\n{_trail(error)}"
        )
    if timings is not None:
        sender.pipe.send(Stage("timing distinct calls", timings.count, is_timed=True))
        for call, outcome in timings.measured(sender, set(sender.spoilt)):
            sender.note(call, outcome)
    return End(by_default, untimed)


def _serve(pipe: Connection, request: Request, scratch: Path) -> None:
    seconds = request.seconds
    backend = preflight.answer(pipe, request.choice, seconds and STARTUP_TIMEOUTS * seconds)
    if backend is None:
        return
    try:
        pipe.send(_audit(_Sender(pipe, seconds), request, backend, scratch))
    except BadModel as error:
        pipe.send(BadModel(bounded(str(error))))
    except MemoryError as error:
        pipe.send(BadModel(f"there is too little memory to judge it; try a smaller batch: {error}"))


class ModelRun:
    """Use it in a ``with`` block."""

    def __init__(self, request: Request, scratch: Path) -> None:
        log = processes.log_of(scratch, "model") if request.seconds else None
        self._request, self._child = (
            request,
            Child(_serve, request, scratch, scratch=scratch, log=log),
        )

    def start(self) -> Description:
        seconds = self._request.seconds and STARTUP_TIMEOUTS * self._request.seconds
        return preflight.await_answer(self._child, self._request.choice, seconds)

    def events(self, results: ModelResults) -> Iterator[Stage | tuple[Call, Outcome]]:
        """All else goes into `results`. It raises BadModel."""
        call: Call | None = None
        while True:
            try:
                event = self._child.receive(None)
            except Lost as lost:
                if call is not None:
                    yield call, call.failed(problem=bounded(str(lost)))
                results.problem = bounded(str(lost) if call is None else f"the process {lost.fate}")
                return
            match event:
                case Call():
                    call = event
                case Outcome():
                    assert call is not None
                    yield call, event
                    call = None
                case Stage():
                    yield event
                case Survey():
                    results.needed, results.judges_leaves = event
                case End():
                    results.by_default, results.untimed, results.problem = event
                    results.is_complete = not event.problem
                    return
                case BadModel():
                    raise event

    def __enter__(self) -> ModelRun:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self._child.stop(at_once=failure is not None)
