"""Shapes that are hard to share among threads or to fit to vectors, raced against PyTorch."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import spec_ref
from benchmarks import best_torch
from conformance import corpus
from conformance.harness.kit import Kit
from conformance.model.clause import Case
from conformance.numerics.checks import Mismatch
from conformance.timing.contestant import Contestant
from conformance.timing.estimates import estimate
from conformance.timing.workload import Workload

ROUNDS = 7
# A round has as many calls as it takes to move this much, so that no cache holds it all.
ROUND_BYTES = 64 * 2**20
FRAMES = 4, 3, 1080, 1920

# Each name starts with its operator. All but the crop are also timed with their backward pass.
SHAPES: dict[str, dict[str, Any]] = {
    "norm-one-frame": {"shape": (1, 3, 1080, 1920)},
    "norm-one-plane": {"shape": (1, 1, 2048, 2048)},
    "norm-one-row": {"shape": (1, 1, 3_000_001)},
    "norm-2x2": {"shape": (256, 512, 2, 2)},
    "norm-4x4": {"shape": (128, 512, 4, 4)},
    "norm-7x7": {"shape": (64, 512, 7, 7)},
    "resample-row-nearest": {"shape": (1, 1, 2_000_000), "size": 725_623, "mode": "nearest"},
    "resample-row-linear": {"shape": (1, 1, 441_000), "size": 960_000, "mode": "linear"},
    "resample-row-area": {"shape": (1, 1, 2_000_000), "size": 1000, "mode": "area"},
    "resample-2x2-nearest": {"shape": (256, 512, 2, 2), "size": (4, 4), "mode": "nearest"},
    "resample-4x4-bilinear": {"shape": (128, 512, 4, 4), "size": (7, 7), "mode": "bilinear"},
    "resample-7x7-area": {"shape": (64, 512, 7, 7), "size": (3, 3), "mode": "area"},
    **{
        f"resample-shrink-{mode}": {"shape": FRAMES, "size": (224, 224), "mode": mode}
        for mode in ("nearest", "bilinear", "bicubic", "area")
    },
    "resample-shrink-trilinear": {
        "shape": (1, 4, 96, 192, 192),
        "size": (24, 32, 32),
        "mode": "trilinear",
    },
    "crop-one-image": {"shape": (1, 2160, 3840, 3), "crop_h": 2001, "crop_w": 2001},
}


class Race(NamedTuple):
    seconds: float
    speedup: float
    """The time of PyTorch's best form over the backend's."""


class Races(NamedTuple):
    forward: Race
    with_backward: Race | None


def _timed_case(name: str) -> Case:
    return corpus.matching(f"speed.{name.partition('-')[0]}")[0]


def _kits(name: str, rank: int, scratch: Path) -> Iterator[Kit]:
    """The backend's, then one for each form that PyTorch has."""
    operator = name.partition("-")[0]
    case = _timed_case(name)
    peers = [best_torch.backend()]
    if operator == "norm":
        case = replace(case, class_name=f"InstanceNorm{rank}d")
        peers += [spec_ref.load_backend("torch"), best_torch.backend(best_torch.NormByMeans)]
    for backend in (spec_ref.load_backend("numba"), *peers):
        yield Kit(backend, case, scratch)


def _race(kind: type[Workload], kits: list[Kit], arguments: dict[str, Any]) -> Race:
    workload = kind(kits[0], **arguments)
    workload.calls = -(-ROUND_BYTES // kind.compulsory_bytes(itemsize=4, **arguments))
    workload.rehearsals = 1
    own, *peers = (Contestant(kit, workload) for kit in kits)
    for turn in range(ROUNDS):
        inputs = [workload.fresh_inputs() for _ in range(workload.calls + workload.rehearsals)]
        if turn == 0:
            own.warm_up(inputs)
            for peer in peers:
                # PyTorch's time counts even where its results are outside the tolerances.
                with contextlib.suppress(Mismatch):
                    peer.warm_up(inputs)
        for contestant in (*peers, own):
            contestant.get_ready(inputs)
            contestant.run()
        # A form that is twice as slow as another in every round so far is not the best.
        if turn > 0:
            slowest = min(max(peer.seconds) for peer in peers)
            peers = [peer for peer in peers if min(peer.seconds) < 2 * slowest]
    own.check()
    seconds, *others = (estimate(contestant.seconds).value for contestant in (own, *peers))
    return Race(seconds, min(others) / seconds)


def measure(name: str) -> Races:
    arguments, kind = SHAPES[name], Workload.of(_timed_case(name))
    with tempfile.TemporaryDirectory() as scratch:
        kits = list(_kits(name, len(arguments["shape"]) - 2, Path(scratch)))
        forward = _race(kind, kits, arguments)
        if name.startswith("crop"):
            return Races(forward, None)
        return Races(forward, _race(kind, kits, arguments | {"backward": True}))
