"""What a run finds out: about the backend, and about each case."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from spec_ref.backend import OPERATORS

NO_ROOM = "the disk is full"
"""How the message begins if a case could not write its files, which is not the backend's fault."""
GIVEN_UP = "given up:"
"""How the message begins if a case is not run because its kernel keeps crashing."""


class Status(str, Enum):
    PASSED = "passed"
    INHERITED = "inherited"
    """Passed without the backend's own kernel for it: by the reference's code, or Python's."""
    FAILED = "failed"
    KNOWN = "known"
    """Failed, as a known failure says it would."""
    UNSUPPORTED = "unsupported"
    NOT_RUN = "not run"
    """Filtered out, skipped, or not reached."""


@dataclass(frozen=True)
class Outcome:
    status: Status
    message: str = ""
    allowance_used: float = 0.0
    kernels: list[str] = field(default_factory=list)
    """The kernel variants that the case launched, if the backend counts them."""
    measurement: dict[str, Any] | None = None
    replay: str = ""
    """The file from which a failure can be run again."""
    cell: str = ""
    """The call of a kernel that failed or was refused, where the suite can see those."""
    calls: str = "[]"
    """The traits of each call, as JSON, which is read only if some case fails."""
    left_to_host: list[str] = field(default_factory=list)
    """The plumbing that it used, and for which the device keeps the default."""


@dataclass(frozen=True)
class Description:
    """What the supervising process needs to know of a backend that it never loads."""

    name: str
    device: str
    device_name: str
    emulated: bool
    isolate: bool
    known_failures: dict[str, str]
    unsupported: dict[str, str]
    kernel_variants: list[str]
    dtypes: dict[str, list[str]]
    """For each operator, float32 first."""
    uses_host_memory: bool
    versions: dict[str, str]
    channels_last: list[str] = field(default_factory=list)
    absent_kernels: list[str] = field(default_factory=list)
    precisions: dict[str, list[str]] = field(default_factory=dict)
    family_variants: list[str] = field(default_factory=list)

    def declares(self, operator: str, dtype: str) -> bool:
        """For this operator, or without one for any."""
        return any(dtype in own for name, own in self.dtypes.items() if operator in ("", name))

    @classmethod
    def before_start(cls, name: str, device: str | None) -> Description:
        dtypes = {operator: ["float32"] for operator in OPERATORS}
        return cls(name, device or "", "", False, False, {}, {}, [], dtypes, True, {})
