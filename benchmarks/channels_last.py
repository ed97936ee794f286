"""The suite's channels-last workloads, raced against PyTorch's forms on the same input."""

from __future__ import annotations

import multiprocessing
import os
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from unittest import mock

from benchmarks import best_torch
from benchmarks.racing import Race, race
from conformance import corpus


def _races() -> dict[str, Race]:
    peers = {"norm": best_torch.norm_forms(channels_last=True), "resample": [best_torch.backend()]}
    return {
        case.id: race(case, case.arguments, forms)
        for operator, forms in peers.items()
        for case in corpus.matching(f"speed.{operator}-channels-last")
    }


def measure(environment: Mapping[str, str]) -> dict[str, Race]:
    """By case id. In a new process, since glibc reads its settings when one starts."""
    context = multiprocessing.get_context("spawn")
    with mock.patch.dict(os.environ, environment), ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_races).result()
