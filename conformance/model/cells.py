"""A cell of the support table: one kind of call of one kernel."""

from __future__ import annotations

from typing import NamedTuple

from spec_ref.kernels.operators import OPERATORS

FORWARD, BACKWARD = "forward", "backward"
CONTIGUOUS, CHANNELS_LAST = "contiguous", "channels-last"
TRACKING = "tracking"
"""The variant of a norm that updates its running statistics."""


class Cell(NamedTuple):
    operator: str
    variant: str
    """Such as ``bilinear-2d``. Its words are parted by hyphens."""
    direction: str
    dtype: str
    layout: str = CONTIGUOUS

    @classmethod
    def named(cls, name: str) -> Cell:
        return cls(*name.split("/"))

    @property
    def name(self) -> str:
        return "/".join(self)

    @property
    def kernel(self) -> str:
        return OPERATORS[self.operator].kernels[self.direction == BACKWARD].name

    @property
    def is_training(self) -> bool:
        return self.direction == BACKWARD or self.variant == TRACKING

    @property
    def words(self) -> set[str]:
        """Those by which a user may select it."""
        return {*self, *self.variant.split("-")}
