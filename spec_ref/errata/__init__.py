"""Where OneFlow departs from its own documentation or breaks, and what this spec requires."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from spec_ref.tables import read_tables


@dataclass(frozen=True)
class Erratum:
    id: str
    input: str
    upstream: str
    required: str
    why: str
    cases: Sequence[str]
    """Patterns of the suite's clause or case ids that pin the requirement."""
    fails_in: Sequence[str] = ("0.9", "1.0")
    """The releases that fail those cases on a CPU. None do where the spec follows upstream."""
    in_kernel: bool = False
    """It lies in a kernel, so the kernels of another device may not have it."""
    harmful: Sequence[str] = ()
    """Those of the cases that would spoil later ones, by corrupting memory or ending all ranks."""


@cache
def load() -> tuple[Erratum, ...]:
    document = read_tables(Path(__file__).parent)
    reasons = document["why"]
    return tuple(
        Erratum(**entry | {"id": id, "why": reasons[entry["why"]]})
        for id, entry in document["errata"].items()
    )
