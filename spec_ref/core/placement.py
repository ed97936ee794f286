"""How a global tensor is laid out over ranks, and which part of it each holds."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from spec_ref.core import ranks as processes
from spec_ref.core.devices import parse_device
from spec_ref.kernels.shares import share

MAX_SPLIT_AXES = 6


class Placement:
    """The device type and the ranks that hold a global tensor.

    In a deprecated form, `ranks` is a dict from each machine's number to the numbers of its
    devices, and `hierarchy` is the shape of their grid. It also takes the first two arguments by
    the names `device_type` and `device_ids`.
    """

    def __init__(
        self,
        type: Any = None,
        ranks: Any = None,
        hierarchy: Sequence[int] = (),
        *,
        device_type: str | None = None,
        device_ids: dict[int, Any] | None = None,
    ) -> None:
        type = device_type if type is None else type
        ranks = device_ids if ranks is None else ranks
        if isinstance(ranks, dict):
            warnings.warn(
                "a dict of devices is deprecated; write placement(type, ranks)", stacklevel=2
            )
            ranks = _ranks_of_devices(ranks, hierarchy)
        elif len(hierarchy):
            raise TypeError("hierarchy goes with a dict of devices; nest the ranks instead")
        if parse_device(type)[0] != type:
            raise RuntimeError(f"a placement takes a device type without an index, got {type!r}")
        grid = np.atleast_1d(ranks)
        if grid.size == 0:
            raise RuntimeError("a placement needs at least one rank")
        if grid.dtype.kind not in "iu":
            raise TypeError(f"ranks must be integers, got {ranks!r}")
        if grid.min() < 0 or np.unique(grid).size != grid.size:
            raise ValueError(f"ranks must be distinct and not negative, got {ranks!r}")
        self.type: str = type
        self._ranks = np.sort(grid, axis=None).reshape(grid.shape).astype(np.int64)

    @classmethod
    def all(cls, type: str) -> Placement:
        return cls(type, range(processes.world().size))

    @property
    def ranks(self) -> np.ndarray:
        return self._ranks.copy()

    @property
    def _counts(self) -> tuple[int, ...]:
        return self._ranks.shape

    def _position(self, rank: int) -> tuple[int, ...] | None:
        found = np.argwhere(self._ranks == rank).tolist()
        return tuple(found[0]) if found else None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Placement) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f'oneflow.placement(type="{self.type}", ranks={self._ranks.tolist()})'


def _ranks_of_devices(device_ids: dict[int, Any], hierarchy: Sequence[int]) -> np.ndarray:
    places = [
        (machine, device)
        for machine, devices in device_ids.items()
        for device in (devices if isinstance(devices, Iterable) else [devices])
    ]
    if not all(isinstance(number, (int, np.integer)) for place in places for number in place):
        raise TypeError(f"machines and devices are numbered by integers, got {device_ids!r}")
    if any(min(place) < 0 for place in places):
        raise ValueError(f"machines and devices are numbered from 0, got {device_ids!r}")
    stride = processes.ranks_per_machine()
    ranks = [machine * stride + device for machine, device in set(places)]
    if len(hierarchy) and (min(hierarchy) < 1 or math.prod(hierarchy) != len(ranks)):
        raise ValueError(f"{len(ranks)} devices do not make a hierarchy of {tuple(hierarchy)}")
    return np.reshape(ranks, tuple(hierarchy) or -1)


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


Region = tuple[range, ...]


@dataclass(frozen=True)
class Layout:
    placement: Placement
    sbp: tuple[Sbp, ...]
    shape: tuple[int, ...]
    """Of the whole tensor."""

    @classmethod
    def checked(cls, placement: Any, sbp: Any, shape: tuple[int, ...]) -> Layout:
        """From a caller's arguments."""
        layout = cls(placement, checked_sbp(placement, sbp, len(shape)), tuple(shape))
        if (dim := layout.short_dim()) is not None:
            raise RuntimeError(
                f"shape {layout.shape} cannot take {layout.sbp}: dim {dim} has length "
                f"{shape[dim]}, too short to give each of {layout.pieces(dim)} ranks a piece"
            )
        return layout

    def short_dim(self) -> int | None:
        short = (dim for dim, length in enumerate(self.shape) if 0 < length < self.pieces(dim))
        return next(short, None)

    def pieces(self, dim: int) -> int:
        counts = zip(self.sbp, self.placement._counts, strict=True)
        return math.prod(count for entry, count in counts if entry.dim == dim)

    def on(self, device_type: str) -> Layout:
        return replace(self, placement=Placement(device_type, self.placement.ranks))

    def with_sbp(self, sbp: Iterable[Sbp]) -> Layout:
        return replace(self, sbp=tuple(sbp))

    def summed(self) -> Layout:
        """With copies in place of terms. A gradient on its way back is laid out so."""
        return self.with_sbp(broadcast if entry == partial_sum else entry for entry in self.sbp)

    def copied(self) -> Layout:
        return self.with_sbp([broadcast] * len(self.sbp))

    # What one rank holds

    def ranks(self) -> list[int]:
        return self.placement._ranks.ravel().tolist()

    def holds(self, rank: int) -> bool:
        return self.placement._position(rank) is not None

    def place(self, rank: int, kind: str) -> tuple[int, ...]:
        """The rank's position along those of the placement's axes that have this kind of sbp."""
        position = zip(self.sbp, self.placement._position(rank) or (), strict=True)
        return tuple(index for entry, index in position if entry.kind == kind)

    def region(self, rank: int) -> Region:
        region = [range(length) for length in self.shape]
        position, counts = self.placement._position(rank) or (), self.placement._counts
        for entry, index, count in zip(self.sbp, position, counts, strict=True):
            if entry.dim is not None:
                region[entry.dim] = region[entry.dim][share(len(region[entry.dim]), index, count)]
        return tuple(region)

    def piece_number(self, rank: int) -> int:
        """Which of the distinct pieces the rank holds, in their order; 0 if it holds none."""
        number, position = 0, self.placement._position(rank) or ()
        for entry, index, count in zip(self.sbp, position, self.placement._counts, strict=False):
            if entry.dim is not None:
                number = number * count + index
        return number

    def piece_shape(self, rank: int) -> tuple[int, ...]:
        return tuple(map(len, self.region(rank))) if self.holds(rank) else (0,)


def checked_sbp(placement: Any, sbp: Any, ndim: int) -> tuple[Sbp, ...]:
    """A caller's sbp for a tensor with `ndim` axes, as one entry for each axis of the placement."""
    entries = tuple(sbp) if isinstance(sbp, (list, tuple)) else (sbp,)
    if not isinstance(placement, Placement):
        raise TypeError(f"placement must be a flow.placement, got {placement!r}")
    if not all(isinstance(entry, Sbp) for entry in entries):
        raise TypeError(f"sbp must be one such as flow.sbp.broadcast, or a list, got {sbp!r}")
    if len(entries) != placement.ranks.ndim:
        raise RuntimeError(f"{placement} needs one sbp for each of its axes, got {entries}")
    if placement.ranks.max() >= (size := processes.world().size):
        raise RuntimeError(
            f"{placement} names a rank beyond the world size, {size}; start more with mpiexec"
        )
    if any(entry.dim is not None and entry.dim >= ndim for entry in entries):
        raise RuntimeError(f"a tensor with {ndim} axes cannot take {entries}")
    return entries
