"""From the statuses of some cases to one word."""

from __future__ import annotations

from collections.abc import Iterable

from conformance.model.outcome import Status

CONFORMANT, NOT_RUN = "conformant", "not run"
PASSES = {Status.PASSED, Status.INHERITED}
FAILURES = {Status.FAILED, Status.KNOWN}


def verdict(statuses: Iterable[Status]) -> str:
    """Inherited passes alone earn nothing."""
    seen = set(statuses)
    if seen & FAILURES:
        return "nonconformant"
    if Status.PASSED not in seen:
        return NOT_RUN
    return CONFORMANT if seen <= PASSES else "partial"
