"""Moving a global tensor's pieces between ranks, with no thought for gradients.

Pieces travel through the host. Each rank works out the same list of transfers from the two
layouts, so only the data itself is sent.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from spec_ref.core import ranks
from spec_ref.core.devices import Device
from spec_ref.core.placement import Layout, Placement, Region, Sbp, broadcast, partial_sum
from spec_ref.core.values import Values
from spec_ref.kernels.rounding import ieee


class Transfer(NamedTuple):
    sender: int
    receiver: int
    region: Region


def own_device(type: str, present: Device | None = None) -> Device:
    """Where this rank keeps its pieces. A process alone may choose."""
    if ranks.world().size == 1 and present is not None and present.type == type:
        return present
    return Device(type)


def _transfers(source: Layout, target: Layout, copies_agree: bool) -> list[Transfer]:
    """Each distinct piece of the source goes to all that need a part of it, in rank order."""

    def piece(rank: int) -> object:
        return source.region(rank), source.place(rank, "partial_sum")

    found = []
    for owner in (r for r in source.ranks() if not any(source.place(r, "broadcast"))):
        # Where the target is a sum, a piece must count in exactly one of its terms.
        term = target.place(owner if target.holds(owner) else target.ranks()[0], "partial_sum")
        for receiver in (r for r in target.ranks() if target.place(r, "partial_sum") == term):
            pairs = zip(source.region(owner), target.region(receiver), strict=True)
            region = tuple(range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
            has_copy = copies_agree and source.holds(receiver) and piece(receiver) == piece(owner)
            if all(region):
                found.append(Transfer(receiver if has_copy else owner, receiver, region))
    return found


def _within(region: Region, outer: Region) -> tuple[slice, ...]:
    pairs = zip(region, outer, strict=True)
    return tuple(slice(part.start - whole.start, part.stop - whole.start) for part, whole in pairs)


@ieee
def converted(values: Values, source: Layout, target: Layout, copies_agree: bool = True) -> Values:
    """This rank's piece in `target`, from its piece in `source`; itself if that is the same.

    Unless `copies_agree`, those of a broadcast are overwritten by the first.
    """
    world = ranks.world()
    device = own_device(target.placement.type, values.device)
    if world.size == 1 or (source == target and copies_agree):
        return values.moved(device)
    if partial_sum in (*source.sbp, *target.sbp):
        values.require_numeric("take a partial sum of")

    me, transfers = world.rank, _transfers(source, target, copies_agree)

    def part(transfer: Transfer) -> np.ndarray:
        return values.select(_within(transfer.region, source.region(me))).host()

    arrived: list[np.ndarray | None] = []
    if any(t.sender != t.receiver for t in transfers):
        parts = {t.receiver: part(t) for t in transfers if t.sender == me != t.receiver}
        step = f"{source.shape} of {values.dtype} from {source.sbp} to {target.sbp}"
        arrived = world.exchange(step, [parts.get(rank) for rank in range(world.size)])
    if not target.holds(me):
        return Values.empty((0,), values.dtype, device)

    mine, region = [t for t in transfers if t.receiver == me], target.region(me)
    if mine == [Transfer(me, me, region)] and region == source.region(me):
        return values.moved(device)
    adds = partial_sum in source.sbp
    wide = np.dtype(np.float64) if adds and values.dtype.is_floating_point else values.dtype.numpy
    result = np.zeros(target.piece_shape(me), wide)
    for transfer in mine:
        place = _within(transfer.region, region)
        incoming = part(transfer) if transfer.sender == me else arrived[transfer.sender]
        result[place] = result[place] + incoming if adds else incoming
    return Values.from_host(result.astype(values.dtype.numpy, copy=False), device, values.dtype)


def _everywhere(layout: Layout) -> Layout:
    return Layout(Placement.all(layout.placement.type), (broadcast,), layout.shape)


def whole(values: Values, layout: Layout) -> Values:
    """The whole tensor, on every rank."""
    return converted(values, layout, _everywhere(layout))


def own_piece(whole: Values, layout: Layout, copies_agree: bool = True) -> Values:
    """This rank's piece of a tensor that every rank has."""
    return converted(whole, _everywhere(layout), layout, copies_agree)


def joined(shapes: list[tuple[int, ...]], placement: Placement, sbp: tuple[Sbp, ...]) -> Layout:
    """The layout of which each rank's tensor is a piece. `shapes` has one for every rank."""
    members = Layout(placement, sbp, ()).ranks()
    given, shape = [shapes[rank] for rank in members], list(shapes[members[0]])
    refusal = f"ranks {members} hold shapes {given}, which are not the pieces of one tensor"
    if any(len(other) != len(shape) for other in given):
        raise RuntimeError(refusal)
    for dim in {entry.dim for entry in sbp if entry.dim is not None}:
        line = placement.ranks[tuple(slice(None) if entry.dim == dim else 0 for entry in sbp)]
        shape[dim] = sum(shapes[rank][dim] for rank in line.ravel())
    layout = Layout.checked(placement, sbp, tuple(shape))
    if given != (due := [layout.piece_shape(rank) for rank in members]):
        raise RuntimeError(f"{refusal}; with {sbp} they would be {due}")
    return layout
