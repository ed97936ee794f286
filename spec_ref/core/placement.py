"""How a global tensor is laid out over ranks. With one process these are only labels."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from spec_ref.core.devices import Device

WORLD_SIZE = 1
MAX_SPLIT_AXES = 6


class Placement:
    """The device type and the ranks that hold a global tensor."""

    def __init__(self, type: str, ranks: Any) -> None:
        if Device(type).type != type:
            raise RuntimeError(f"a placement takes a device type without an index, got {type!r}")
        grid = np.atleast_1d(ranks)
        if grid.size == 0:
            raise RuntimeError("a placement needs at least one rank")
        if grid.dtype.kind not in "iu":
            raise TypeError(f"ranks must be integers, got {ranks!r}")
        if grid.min() < 0 or np.unique(grid).size != grid.size:
            raise ValueError(f"ranks must be distinct and not negative, got {ranks!r}")
        self.type = type
        self._ranks = np.sort(grid, axis=None).reshape(grid.shape).astype(np.int64)

    @classmethod
    def all(cls, type: str) -> Placement:
        return cls(type, range(WORLD_SIZE))

    @property
    def ranks(self) -> np.ndarray:
        return self._ranks.copy()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Placement) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f'oneflow.placement(type="{self.type}", ranks={self._ranks.tolist()})'


@dataclass(frozen=True, repr=False)
class Sbp:
    """Along one axis of a placement, the ranks hold pieces, copies or terms of the tensor."""

    kind: str
    dim: int | None = None

    def __call__(self) -> Sbp:
        return self

    def __repr__(self) -> str:
        return f"oneflow.sbp.{self.kind}" + ("" if self.dim is None else f"(dim={self.dim})")


broadcast = Sbp("broadcast")
partial_sum = Sbp("partial_sum")


def split(dim: int | None = None, *, axis: int | None = None) -> Sbp:
    """Each rank holds a piece, cut along `dim`."""
    if dim is None and axis is not None:
        warnings.warn("split(axis=) is deprecated; write split(dim=)", stacklevel=2)
        dim = axis
    if not isinstance(dim, int):
        raise TypeError(f"split needs an int, got {dim!r}")
    if not 0 <= dim < MAX_SPLIT_AXES:
        raise RuntimeError(f"split needs a dim from 0 to {MAX_SPLIT_AXES - 1}, got {dim}")
    return Sbp("split", dim)


@dataclass(frozen=True)
class Layout:
    placement: Placement
    sbp: tuple[Sbp, ...]

    @classmethod
    def checked(cls, placement: object, sbp: object, ndim: int) -> Layout:
        """The layout of a tensor with `ndim` axes, from a caller's arguments."""
        entries = tuple(sbp) if isinstance(sbp, (list, tuple)) else (sbp,)
        if not isinstance(placement, Placement):
            raise TypeError(f"placement must be a flow.placement, got {placement!r}")
        if not all(isinstance(entry, Sbp) for entry in entries):
            raise TypeError(f"sbp must be one such as flow.sbp.broadcast, or a list, got {sbp!r}")
        if len(entries) != placement.ranks.ndim:
            raise RuntimeError(f"{placement} needs one sbp for each of its axes, got {entries}")
        if placement.ranks.max() >= WORLD_SIZE:
            raise RuntimeError(f"{placement} names a rank beyond the world size, {WORLD_SIZE}")
        layout = cls(placement, entries)
        if layout.fitted(ndim) != layout:
            raise RuntimeError(f"a tensor with {ndim} axes cannot take {entries}")
        return layout

    def fitted(self, ndim: int) -> Layout:
        """This layout for a result with `ndim` axes: a split of a missing axis becomes a copy."""
        fits = (s if s.dim is None or s.dim < ndim else broadcast for s in self.sbp)
        return Layout(self.placement, tuple(fits))

    def on(self, device_type: str) -> Layout:
        return Layout(Placement(device_type, self.placement.ranks), self.sbp)
