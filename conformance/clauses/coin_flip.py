"""CoinFlip."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import equal, holds

clause = Chapter("coin-flip", ["CoinFlip"])

DRAWS = 20_000
# Standard deviations. A fair generator strays this far less than once in 10^8 runs.
STRAY = 6


def flips(kit: Kit, module: Any) -> np.ndarray:
    drawn = kit.run(module)
    kit.expect(drawn, kit.host(drawn) != 0, "int8", "cpu")
    return kit.host(drawn)


@clause("output", "forward")
def output(kit: Kit) -> None:
    """The result is int8 zeros and ones of shape (batch_size,), on the CPU."""
    equal(flips(kit, kit.make()).shape, (1,))
    for size, device in ((0, None), (5, "cpu"), (4099, kit.flow.device("cpu"))):
        equal(flips(kit, kit.make(size, device=device)).shape, (size,))


@clause(
    "probability",
    "forward",
    cases={"default": params(), **{str(p): params(probability=p) for p in (0.0, 0.1, 0.75, 1.0)}},
)
def probability(kit: Kit, **options: Any) -> None:
    """Each flip is 1 with the given probability, by default a half, whatever its neighbour is."""
    drawn, chance = (
        flips(kit, kit.make(DRAWS, random_seed=3, **options)),
        options.get("probability", 0.5),
    )
    for what, events, due in [
        ("ones", drawn, chance),
        ("pairs of ones", drawn[::2] & drawn[1::2], chance**2),
    ]:
        allowed = STRAY * np.sqrt(due * (1 - due) / len(events))
        holds(
            abs(events.mean() - due) <= allowed,
            f"a share of {due:.3g} {what}, not {events.mean():.3g}",
        )


@clause("seed", "forward")
def seed(kit: Kit) -> None:
    """Equal seeds give the same flips, and -1 is a seed like any other. Other seeds, each new call
    and each module without a seed give others."""

    def calls(seed: int | None) -> list[bytes]:
        module = kit.make(96, random_seed=seed)
        return [flips(kit, module).tobytes() for _ in range(2)]

    for number in (0, 7, -1):
        equal(calls(number), calls(number))
    equal(len({drawn for number in (0, 7, 8, -1, None, None) for drawn in calls(number)}), 12)


@clause("placement", "forward")
def placement(kit: Kit) -> None:
    """With a placement and split(0) or broadcast, the result is a global tensor."""
    where = kit.flow.placement("cpu", ranks=[0])
    for sbp in (kit.flow.sbp.split(0), kit.flow.sbp.broadcast):
        drawn = kit.run(kit.make(3, probability=1.0, placement=where, sbp=sbp))
        equal((drawn.placement, tuple(drawn.sbp)), (where, (sbp,)))
        kit.expect(drawn.to_local(), [1, 1, 1], "int8", "cpu")


@clause("bad-place", "__init__")
def bad_place(kit: Kit) -> None:
    """These are AssertionErrors in the constructor: a device other than the CPU, a placement or an
    sbp without the other, and a placement beside a device."""
    where, sbp = kit.flow.placement("cpu", ranks=[0]), kit.flow.sbp.broadcast
    for options in [
        {"device": "cuda"},
        {"placement": where},
        {"sbp": sbp},
        {"placement": where, "sbp": sbp, "device": "cpu"},
    ]:
        with kit.raises(AssertionError):
            kit.make(**options)


@clause("bad-settings", "forward")
def bad_settings(kit: Kit) -> None:
    """A probability outside 0 to 1, and a negative batch size, are ValueErrors."""
    for options in ({"probability": 1.5}, {"probability": -0.1}, {"batch_size": -1}):
        with kit.raises(ValueError):
            kit.run(kit.make(**options))
