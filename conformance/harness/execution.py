"""Runs one case on one backend, without pytest, and words the result."""

from __future__ import annotations

import ast
import contextlib
import errno
import json
import linecache
import tempfile
import textwrap
import traceback
import warnings
from pathlib import Path

from conformance.harness.kernel_calls import KernelCalls, has_own, keeps_default, kernels_of
from conformance.harness.kit import Kit, Timer, environment
from conformance.model.clause import Case
from conformance.model.outcome import NO_ROOM, Outcome, Status
from conformance.numerics.checks import Mismatch, NotMeasured, bounded, shown
from conformance.numerics.precisions import allowing
from spec_ref import Backend, UnsupportedOperator
from spec_ref.core import ranks

SUITE = Path(__file__).parent.parent
CLAUSES = SUITE / "clauses"
BACKEND_FRAMES_SHOWN = 4
NO_ROOM_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def run_case(backend: Backend, case: Case, scratch: Path, bench: Timer | None = None) -> Outcome:
    """`scratch` is a folder that lasts as long as the process."""
    return run_kit(Kit(backend, case, scratch, bench))


def run_kit(kit: Kit) -> Outcome:
    backend, case = kit.backend, kit.case
    if reason := kit.unsupported_reason():
        return Outcome(Status.UNSUPPORTED, bounded(reason))
    if case.clause.kind == "distributed" and ranks.world().size == 1:
        return Outcome(Status.NOT_RUN, "needs several ranks: start pytest with mpiexec -n 2")

    count_launches = backend.kernel_launches or dict
    before, calls, kernels = dict(count_launches()), KernelCalls(), kernels_of(backend)
    # Watching would add to a tiny call's time.
    watching = (
        calls.watching(kernels) if kernels and not case.is_timed else contextlib.nullcontext()
    )
    cell = None
    try:
        with (
            watching,
            allowing(backend.precisions),
            warnings.catch_warnings(),
            environment("ONEFLOW_ENABLE_NHWC", None),
        ):
            warnings.simplefilter("ignore")
            case.clause.check(kit, **case.arguments)
            kit.finish()
    except UnsupportedOperator as error:
        return Outcome(
            Status.UNSUPPORTED, bounded(str(error)), cell=calls.raised.name if calls.raised else ""
        )
    except NotMeasured as error:
        return Outcome(Status.NOT_RUN, f"not measured: {error}")
    except (Exception, SystemExit) as error:
        _drain(backend)
        if isinstance(error, OSError) and error.errno in NO_ROOM_ERRORS:
            place = error.filename or tempfile.gettempdir()
            return Outcome(
                Status.NOT_RUN, f"{NO_ROOM}: {case.id} cannot write {place}: {error.strerror}"
            )
        kit.error = error
        status, message = Status.FAILED, _explain(error, case, kit.last_call)
        cell = calls.suspect(case.subject.operator_name) if case.judges_values else calls.raised
    else:
        status, message = Status.PASSED if _is_own_work(kit, calls) else Status.INHERITED, ""
    launched = [
        str(name) for name, count in count_launches().items() if count > before.get(name, 0)
    ]
    return Outcome(
        status,
        message,
        kit.allowance_used,
        launched,
        kit.measurement,
        cell=cell.name if cell else "",
        calls=json.dumps(kit.calls if case.judges_values else []),
        left_to_host=_left_to_host(kit, calls),
    )


def _left_to_host(kit: Kit, calls: KernelCalls) -> list[str]:
    """In the default profiles, plumbing only prepares a case."""
    kernels = kernels_of(kit.backend)
    if kernels is None or kit.device == "cpu" or not kit.subject.is_of_a_family:
        return []
    return sorted(name for name in calls.names if keeps_default(kernels, name))


def _is_own_work(kit: Kit, calls: KernelCalls) -> bool:
    """Whether a pass says something of the backend."""
    case, kernels = kit.case, kernels_of(kit.backend)
    if kernels is None or (kit.backend.name, kit.device) == ("reference", "cpu"):
        return not _passes_through_object(kit)
    called = set(case.subject.kernels) if case.is_timed else calls.names
    if case.subject.record_kernel and not kit.backend.reads_records:
        return False
    if case.subject.kernels or not case.subject.is_of_a_family:
        called = called.intersection(case.subject.kernels)
    return any(has_own(kernels, name) for name in called)


def _passes_through_object(kit: Kit) -> bool:
    """Any class has these members, and one that leaves them alone has done nothing for them."""
    if kit.member not in vars(object) or not isinstance(kit.cls, type):
        return False
    owner = next((base for base in kit.cls.__mro__ if kit.member in vars(base)), None)
    return owner is object or kit.case.clause.kind == "presence"


def _drain(backend: Backend) -> None:
    """Let a failed case's queued work end now, so that the next case is not blamed for it."""
    with contextlib.suppress(Exception):
        backend.synchronize()


def failure_message(case: Case, /, **lines: str) -> str:
    pinned = [f"{e.id}: {e.upstream}" for e in case.errata]
    every = {"clause": case.clause.statement, **lines, "erratum": " ".join(pinned)}
    return labelled(f"{case.class_name}.{case.member} breaks {case.clause.id}", every)


def labelled(heading: str, lines: dict[str, str]) -> str:
    rows = [heading]
    for label, text in lines.items():
        if text:
            body = textwrap.fill(text, 86) if label in ("clause", "erratum") else bounded(text)
            rows.append(f"  {label + ':':<10}" + textwrap.indent(body, " " * 12).lstrip())
    return "\n".join(rows)


def _explain(error: BaseException, case: Case, call: str) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if CLAUSES in Path(frame.filename).parents]
    if isinstance(error, Mismatch):
        findings = error.lines
    else:
        theirs = [frame for frame in frames if SUITE not in Path(frame.filename).parents]
        trail = "".join(traceback.format_list(theirs[-BACKEND_FRAMES_SHOWN:]))
        raised = "".join(traceback.format_exception_only(error)).strip()
        findings = {"raised": raised, "from": textwrap.dedent(trail).rstrip()}
    arguments = ", ".join(f"{name}={shown(value)}" for name, value in case.arguments.items())
    context = {"call": call, "case": arguments, "check": _statement(own[-1]) if own else ""}
    return failure_message(case, **(context | findings))


def _statement(frame: traceback.FrameSummary) -> str:
    """The innermost statement at a frame's line, and where it is."""
    source, line = "".join(linecache.getlines(frame.filename)), frame.lineno or 0
    place = f"({Path(frame.filename).relative_to(SUITE.parent)}:{line})"
    around = [
        node
        for node in ast.walk(ast.parse(source))
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    if not around:
        return place
    innermost = max(around, key=lambda node: (node.lineno, node.col_offset))
    return f"{ast.unparse(innermost)}\n{place}"
