"""What an audit tells of each call, and the comparison that all of them share."""

from __future__ import annotations

import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.harness.execution import labelled
from conformance.harness.runs import expected_of
from conformance.model.cells import FORWARD, Cell
from conformance.model.outcome import Outcome, Status
from conformance.numerics.checks import Mismatch, bounded
from conformance.numerics.tolerances import compare

ROOT, BETWEEN = "(the model)", "(between layers)"
FRAMES_SHOWN = 3


@dataclass(frozen=True)
class Call:
    path: str
    """Of the innermost module."""
    layer: str
    """That module's class."""
    name: str
    """The kernel, or else the direction."""
    text: str
    """With its operands."""
    direction: str = FORWARD
    cells: Sequence[Cell] = ()
    program: Mapping[str, Any] | None = None
    """From which it can be made again, alone."""

    @property
    def place(self) -> str:
        return (self.path or ROOT) + f" ({self.layer})" * bool(self.layer)

    def failed(self, **lines: str) -> Outcome:
        heading = f"{self.place} is wrong in the {self.direction} pass"
        return Outcome(Status.FAILED, labelled(bounded(heading), {"call": self.text, **lines}))

    def failed_with(self, error: BaseException) -> Outcome:
        if isinstance(error, Mismatch):
            return self.failed(**error.lines)
        frames = traceback.format_tb(error.__traceback__)[-FRAMES_SHOWN:]
        raised = "".join(traceback.format_exception_only(error)).strip()
        return self.failed(**{"raised": raised, "from": "".join(frames).rstrip()})


class Listener:
    """It is told of each call. As it stands, it keeps the outcomes."""

    def __init__(self) -> None:
        self.outcomes: list[tuple[Call, Outcome]] = []

    @contextmanager
    def during(self, call: Call) -> Iterator[None]:
        """The backend makes the call in this block, and may crash there."""
        yield

    def note(self, call: Call, outcome: Outcome) -> None:
        self.outcomes.append((call, outcome))


def described(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    if isinstance(value, dict):
        return ", ".join(f"{name}={described(v)}" for name, v in value.items() if v is not None)
    if hasattr(value, "__dataclass_fields__"):
        return f"({described(vars(value))})"
    if hasattr(value, "_asdict"):
        return f"({described(value._asdict())})"
    if isinstance(value, (tuple, list)):
        return f"({', '.join(map(described, value))})"
    return repr(value)


def judged(got: Mapping[str, Any], due: Mapping[str, Any]) -> float:
    """The largest share of an allowance that is used. `due` is from the bounds device."""
    shares = [0.0]
    for name, bounds in due.items():
        try:
            if not isinstance(values := got.get(name), np.ndarray):
                raise Mismatch(got=described(values), expected="an array")
            if values.dtype != bounds.dtype:
                raise Mismatch(got=f"dtype {values.dtype}", expected=f"dtype {bounds.dtype}")
            shares.append(compare(values, expected_of(values, bounds)))
        except Mismatch as mismatch:
            raise Mismatch(mismatch.difference, output=name, **mismatch.lines) from None
    return max(shares)
