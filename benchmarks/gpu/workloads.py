"""The suite's workloads, ready to be called outside its rounds."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.gpu.stages import TIMED
from conformance import corpus
from conformance.harness.kit import Kit
from conformance.model.cells import CHANNELS_LAST
from conformance.model.clause import Case
from conformance.timing.workload import Workload
from spec_ref import Backend
from spec_ref.kernels.arrays import to_channels_last_order


def tensor_cases(profiles: Sequence[str] = TIMED) -> list[Case]:
    return [case for case in corpus.cases_in(profiles) if case.is_timed and case.subject.operator]


def arguments_of(case: Case, small: bool) -> dict[str, Any]:
    """If `small`, there is one sample of two planes, or of a pack of them if channels-last."""
    arguments = {k: v for k, v in case.arguments.items() if k != "reference_samples"}
    if small:
        _, second, *rest = arguments["shape"]
        planes = 4 if case.profile == CHANNELS_LAST else 2
        arguments["shape"] = (1, second if "crop_h" in arguments else planes, *rest)
    return arguments


class Prepared:
    def __init__(self, backend: Backend, case: Case, small: bool) -> None:
        self.kit, kind = Kit(backend, case, Path(tempfile.gettempdir())), Workload.of(case)
        self._workload = kind(self.kit, **arguments_of(case, small))
        self._call, self._inputs = self._workload.prepare(self.kit), self._workload.fresh_inputs()
        self._tensors = [self._tensor(values) for values in self._inputs]

    def _tensor(self, values: np.ndarray) -> Any:
        if not self._workload.is_channels_last(values):
            return self.kit.tensor(values)
        dense = self.kit.tensor(to_channels_last_order(values))
        return dense.permute(0, -1, *range(1, values.ndim - 1)).detach()

    def run(self) -> Any:
        return self._call(*self._tensors)

    def check(self) -> None:
        self._workload.check(self.kit, self._inputs, self.run())

    def seconds(self, calls: int) -> float:
        """For one of so many calls in a row, where launching overlaps the device's work."""
        self.run()
        self.kit.synchronize()
        began = time.perf_counter()
        for _ in range(calls):
            self.run()
        self.kit.synchronize()
        return (time.perf_counter() - began) / calls
