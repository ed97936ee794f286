"""What the data modules share: the layout of a new batch, and seeds that suit it."""

from __future__ import annotations

import secrets
from typing import Any

import numpy as np

from spec_ref.core import ranks
from spec_ref.core.placement import Layout, Placement, Sbp
from spec_ref.nn import arguments

SbpArgument = Sbp | list[Sbp] | tuple[Sbp, ...] | None


def checked_sbp(
    device: object, placement: Any, sbp: Any, refusal: type[Exception] = AssertionError
) -> tuple[Sbp, ...] | None:
    # OneFlow mostly asserts these (python/oneflow/nn/modules/dataset.py), so callers catch that.
    if (placement is None) != (sbp is None):
        raise refusal("placement and sbp must be given together")
    if placement is None:
        return None
    if device is not None:
        raise refusal("give a device or a placement, not both")
    if not isinstance(placement, Placement):
        raise TypeError(f"placement must be a flow.placement, got {placement!r}")
    entries = tuple(sbp) if isinstance(sbp, (list, tuple)) else (sbp,)
    if len(entries) != placement.ranks.ndim or not all(isinstance(s, Sbp) for s in entries):
        raise refusal(f"{placement} needs one sbp for each of its axes, got {sbp!r}")
    return entries


def batch_layout(placement: Placement | None, sbp: Any, size: int) -> Layout | None:
    if placement is None:
        return None
    if any(entry.kind == "partial_sum" or entry.dim for entry in sbp):
        raise ValueError(f"a batch takes split(0) or broadcast, got {sbp}")
    return Layout.checked(placement, sbp, (size,))


def fresh_seed(layout: Layout | None) -> int:
    """For a global batch it is the same on all ranks, so that copies agree."""
    seed = secrets.randbits(32)
    return seed if layout is None else ranks.world().gather("choosing a seed", seed)[0]


def seed_attributes(random_seed: int | None) -> tuple[int, bool]:
    """``seed`` and ``has_seed``. Here -1 is an ordinary seed, unlike in the reader."""
    if random_seed is None:
        return -1, False
    return arguments.integer("random_seed", random_seed), True


def generator(seed: int | None, layout: Layout | None) -> np.random.Generator:
    """Each piece of a split batch has a stream of its own."""
    entropy = fresh_seed(layout) if seed is None else seed % 2**64
    return np.random.default_rng(
        [entropy, 0 if layout is None else layout.piece_number(ranks.world().rank)]
    )
