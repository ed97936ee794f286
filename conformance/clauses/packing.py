"""``nn.utils.rnn``. All of it copies, so its results are exact."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.loss import unless_refused
from conformance.harness.kit import Kit
from conformance.model.clause import FLOATS, Chapter, params
from conformance.numerics.checks import equal, holds, same

clause = Chapter("packing", ["rnn"], vectors=False)

REFUSAL = (AssertionError, RuntimeError, TypeError, ValueError)
LAYOUTS = {"steps-first": params(batch_first=False), "batch-first": params(batch_first=True)}
# Three sequences, each with two values at each step. The digits are the sequence and the step.
SEQUENCES = [[[11, -11], [12, -12], [13, -13]], [[21, -21], [22, -22]], [[31, -31]]]
PACKED = [[11, -11], [21, -21], [31, -31], [12, -12], [22, -22], [13, -13]]
LENGTHS = SIZES = [3, 2, 1]


def _padded(fill: float, batch_first: bool, steps: int = 3, order: Any = (0, 1, 2)) -> np.ndarray:
    rows = np.array([SEQUENCES[n] + [[fill] * 2] * (steps - LENGTHS[n]) for n in order], float)
    return rows if batch_first else rows.swapaxes(0, 1)


def _expect_packed(kit: Kit, packed: Any, order: list[int] | None = None) -> None:
    holds(isinstance(packed, kit.cls.PackedSequence), "a PackedSequence")
    kit.expect(packed.data, PACKED)
    kit.expect(packed.batch_sizes, SIZES, "int64", "cpu")
    if order is None:
        equal((packed.sorted_indices, packed.unsorted_indices), (None, None))
    else:
        kit.expect(packed.sorted_indices, np.argsort(order), "int64")
        kit.expect(packed.unsorted_indices, order, "int64")


def _packed(kit: Kit, gradient: bool = False) -> Any:
    sizes = kit.tensor(SIZES, "int64", "cpu")
    return kit.cls.PackedSequence(kit.input(PACKED, gradient=gradient), sizes)


@clause("pack", "pack_padded_sequence", cases=LAYOUTS, dtypes=FLOATS)
def pack(kit: Kit, batch_first: bool) -> None:
    """The data has the first step of each sequence, then the second of each that has one, and so
    on. batch_sizes counts those, as int64 on the CPU. The lengths are a list or a tensor."""
    x = kit.input(kit.array(_padded(np.nan, batch_first, steps=4)))
    for lengths in (LENGTHS, kit.tensor(LENGTHS, "int64", "cpu")):
        _expect_packed(kit, kit.run(kit.cls.pack_padded_sequence, x, lengths, batch_first))


@clause("two-axes", "pack_padded_sequence", cases=LAYOUTS)
def two_axes(kit: Kit, batch_first: bool) -> None:
    """A step may be a single number, as in a batch of tokens."""
    x = kit.input(kit.array(_padded(0, batch_first)[..., 0]))
    packed = kit.run(kit.cls.pack_padded_sequence, x, LENGTHS, batch_first)
    kit.expect(packed.data, [first for first, _ in PACKED])


@clause("pack-backward", "pack_padded_sequence", cases=LAYOUTS)
def pack_backward(kit: Kit, batch_first: bool) -> None:
    """Each element that was packed gets its gradient, and the padding gets 0."""
    x = kit.input(kit.array(np.ones_like(_padded(0, batch_first))), gradient=True)
    kit.backward(kit.cls.pack_padded_sequence(x, LENGTHS, batch_first).data, kit.array(PACKED))
    kit.expect(x.grad, _padded(0, batch_first))


@clause("unsorted", "pack_padded_sequence", "pack_sequence")
def unsorted(kit: Kit) -> None:
    """Without enforce_sorted, the sequences are sorted with the longest first. sorted_indices has
    that order and unsorted_indices its inverse, with which padding restores the batch."""
    order = [2, 0, 1]
    padded, lengths = kit.array(_padded(0, False, order=order)), [LENGTHS[n] for n in order]
    operands: Any = (kit.input(padded), lengths)
    if kit.member == "pack_sequence":
        operands = ([kit.input(SEQUENCES[n]) for n in order],)
    packed = kit.run(getattr(kit.cls, kit.member), *operands, enforce_sorted=False)
    _expect_packed(kit, packed, order)
    restored, found = kit.run(kit.cls.pad_packed_sequence, packed)
    kit.expect(restored, padded)
    kit.expect_values(kit.host(found), lengths)


@clause(
    "bad-lengths",
    "pack_padded_sequence",
    cases={
        "rising": params(lengths=[2, 3, 1]),
        "zero": params(lengths=[3, 2, 0]),
        "too-few": params(lengths=[3, 2]),
        "too-long": params(lengths=[4, 2, 1]),
    },
)
def bad_lengths(kit: Kit, lengths: list[int]) -> None:
    """There is a length for each sequence, from 1 to the number of steps, and by default they must
    not rise. Any others are refused."""
    with kit.raises(*REFUSAL):
        kit.run(kit.cls.pack_padded_sequence, kit.input(kit.array(_padded(0, False))), lengths)


@clause("unpack", "pad_packed_sequence", cases=LAYOUTS)
def unpack(kit: Kit, batch_first: bool) -> None:
    """It gives the sequences, padded with padding_value to the longest or to total_length, and
    their lengths on the CPU. A total_length that is too short is a ValueError."""
    for steps in (None, 3, 5):
        y, lengths = kit.run(kit.cls.pad_packed_sequence, _packed(kit), batch_first, -2.5, steps)
        kit.expect(y, _padded(-2.5, batch_first, steps or 3))
        kit.on_device(lengths, "cpu")
        kit.expect_values(kit.host(lengths), LENGTHS)
    kit.expect(kit.run(kit.cls.pad_packed_sequence, _packed(kit))[0], _padded(0, False))
    with kit.raises(ValueError):
        kit.run(kit.cls.pad_packed_sequence, _packed(kit), total_length=2)


@clause("unpack-backward", "pad_packed_sequence", cases=LAYOUTS)
def unpack_backward(kit: Kit, batch_first: bool) -> None:
    """The packed data gets the gradient of its places. That of the padding is dropped."""
    packed = _packed(kit, gradient=True)
    y, _ = kit.run(kit.cls.pad_packed_sequence, packed, batch_first)
    kit.backward(y, kit.array(_padded(99, batch_first)))
    kit.expect(packed.data.grad, PACKED)


@clause("conventions", "pad_packed_sequence", "PackedSequence")
def conventions(kit: Kit) -> None:
    """A PackedSequence is not a tuple, and the lengths that padding gives are float32."""
    same(isinstance(_packed(kit), tuple), False)
    kit.expect(kit.cls.pad_packed_sequence(_packed(kit))[1], LENGTHS, "float32", "cpu")


@clause("pad", "pad_sequence", cases=LAYOUTS)
def pad(kit: Kit, batch_first: bool) -> None:
    """The sequences, in any order, are padded with padding_value to the longest. Integers keep
    their dtype."""
    order = [1, 0, 2]
    for dtype in ("float32", "int64"):
        parts = [kit.input(np.array(SEQUENCES[n], dtype)) for n in order]
        y = kit.run(kit.cls.pad_sequence, parts, batch_first, -7.0)
        kit.expect(y, _padded(-7, batch_first, order=order), dtype)
    kit.expect(kit.run(kit.cls.pad_sequence, [kit.input([1, 2]), kit.input([3])]), [[1, 3], [2, 0]])


@clause("pad-backward", "pad_sequence")
def pad_backward(kit: Kit) -> None:
    """Each sequence gets the gradient of its places, or else there is an exception."""
    parts = [kit.input(kit.array(np.ones_like(own)), gradient=True) for own in SEQUENCES]
    with unless_refused():
        kit.backward(kit.run(kit.cls.pad_sequence, parts), kit.array(_padded(99, False)))
        for part, due in zip(parts, SEQUENCES, strict=True):
            kit.expect(part.grad, due)


@clause("pack-list", "pack_sequence")
def pack_list(kit: Kit) -> None:
    """It packs a list of sequences, whose lengths by default must not rise."""
    parts = [kit.input(own) for own in SEQUENCES]
    _expect_packed(kit, kit.run(kit.cls.pack_sequence, parts))
    with kit.raises(*REFUSAL):
        kit.run(kit.cls.pack_sequence, parts[::-1])


@clause("conversion", "PackedSequence")
def conversion(kit: Kit) -> None:
    """A conversion changes the data and keeps batch_sizes. One that changes nothing returns the
    very object."""
    packed = _packed(kit)
    same(packed.float(), packed)
    for converted, dtype in ((packed.long(), "int64"), (packed.to(kit.flow.int32), "int32")):
        kit.expect(converted.data, PACKED, dtype)
        kit.expect(converted.batch_sizes, SIZES, "int64", "cpu")


@clause("orders", "PackedSequence", cases={"one": params(count=1), "both": params(count=2)})
def orders(kit: Kit, count: int) -> None:
    """It keeps sorted_indices and unsorted_indices, and works the second out if it is left out."""
    given = [kit.tensor(order, "int64") for order in ([1, 2, 0], [2, 0, 1])][:count]
    packed = kit.cls.PackedSequence(kit.input(PACKED), _packed(kit).batch_sizes, *given)
    _expect_packed(kit, packed, [2, 0, 1])
