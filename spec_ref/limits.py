"""Stated limits on input. Each is declared beside its check, and listed in docs/limits.md."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Limit:
    """The most of something that is accepted, set well above real use."""

    name: str
    """What is counted, such as ``batch_size`` or ``the nesting of a checkpoint``."""
    most: int
    unit: str = ""

    def __str__(self) -> str:
        return f"{self.most:,} {self.unit}".strip()

    def check(self, amount: float, cause: str = "") -> None:
        """Call it before the memory or the time is spent. `cause` names the argument at fault."""
        if amount > self.most:
            raise self.error(amount, cause)

    def error(self, amount: float | None = None, cause: str = "") -> ValueError:
        """Leave `amount` out if counting stopped at the limit."""
        if amount is None or amount > 1e30:
            found = "is"
        else:
            found = f"is {int(amount):,} {self.unit}".strip() + ","
        problem = f"{self.name} {found} past the limit of {self}"
        return ValueError(f"{cause}: {problem}" if cause else problem)
