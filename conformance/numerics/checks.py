"""Expectations about plain Python values. The runner adds the clause, the call and the source."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

import numpy as np

LONGEST_TEXT, LONGEST_MESSAGE = 600, 6000
# XML cannot hold most of these, a terminal would obey some, and the last two ranges reorder text.
UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff\u202a-\u202e\u2066-\u2069]"
)


class Difference(NamedTuple):
    """Arrays of one shape."""

    got: np.ndarray
    expected: np.ndarray
    allowed: np.ndarray
    is_wrong: np.ndarray


class Mismatch(AssertionError):
    """The backend broke a clause. Each keyword becomes a labelled line of the failure message."""

    def __init__(self, difference: Difference | None = None, /, **lines: str) -> None:
        super().__init__(lines)
        self.difference, self.lines = difference, lines


class NotMeasured(Exception):
    """A timed case has no figures in this run, which is never a pass."""


def shown(value: object) -> str:
    try:
        text = " ".join(repr(value).split("\n"))
    except Exception:  # The backend's repr may be what is broken.
        text = f"a {type(value).__name__}"
    return text if len(text) <= LONGEST_TEXT else text[:LONGEST_TEXT] + "..."


def printable(text: str) -> str:
    """A backend's text may hold anything."""
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def bounded(text: str, most: int = LONGEST_MESSAGE) -> str:
    """Printable, and without its middle if it is longer than `most`."""
    if len(text) > most:
        start, end = text[: most // 2], text[-most // 2 :]
        text = f"{start} [{len(text) - most:,} characters left out] {end}"
    return printable(text)


listener: ContextVar[Callable[[object], None]] = ContextVar("listener", default=lambda due: None)
"""It is told all that a check expects. The corpus's hash is made of that."""


def holds(condition: object, expected: str) -> None:
    if not condition:
        raise Mismatch(expected=expected)


def equal(got: object, expected: object) -> None:
    listener.get()(expected)
    if got != expected:
        raise Mismatch(got=shown(got), expected=shown(expected))


def same(got: object, expected: object) -> None:
    listener.get()(expected)
    if got is not expected:
        raise Mismatch(got=shown(got), expected=f"the very object {shown(expected)}")


def same_items(got: Iterable[object], expected: Iterable[object]) -> None:
    """By identity, since ``==`` on a framework's tensors compares their elements."""
    found, due = list(got), list(expected)
    if list(map(id, found)) != list(map(id, due)):
        raise Mismatch(got=shown(found), expected=f"the very objects {shown(due)}")


@contextmanager
def warns(count: int) -> Iterator[None]:
    """The block gives exactly this many of UserWarning."""
    listener.get()(count)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield
    texts = [str(w.message) for w in caught if issubclass(w.category, UserWarning)]
    if len(texts) != count:
        raise Mismatch(got=f"the warnings {shown(texts)}", expected=f"{count} of UserWarning")
