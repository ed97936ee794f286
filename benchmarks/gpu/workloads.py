"""The suite's workloads, ready to be called outside its rounds."""

from __future__ import annotations

import tempfile
import time
from pathlib import Path

from conformance import corpus
from conformance.harness.kit import Kit
from conformance.model.clause import CHANNELS_LAST, Case
from conformance.timing.workload import Workload
from spec_ref import Backend


def tensor_cases() -> list[Case]:
    return [case for case in corpus.cases_in(["performance"]) if case.subject.operator]


class Prepared:
    def __init__(self, backend: Backend, case: Case, small: bool) -> None:
        """If `small`, it has one sample of two planes, or of a pack of them if channels-last."""
        arguments = {k: v for k, v in case.arguments.items() if k != "reference_samples"}
        if small:
            _, second, *rest = arguments["shape"]
            planes = 4 if arguments.get("layout") == CHANNELS_LAST else 2
            arguments["shape"] = (1, second if "crop_h" in arguments else planes, *rest)
        self.kit, kind = Kit(backend, case, Path(tempfile.gettempdir())), Workload.of(case)
        self._workload = kind(self.kit, **arguments)
        self._call, self._inputs = self._workload.prepare(self.kit), self._workload.fresh_inputs()
        self._tensors = [self.kit.tensor(values) for values in self._inputs]

    def check(self) -> None:
        self._workload.check(self.kit, self._inputs, self._call(*self._tensors))

    def seconds(self, calls: int) -> float:
        """For one of so many calls in a row, where launching overlaps the device's work."""
        self._call(*self._tensors)
        self.kit.synchronize()
        began = time.perf_counter()
        for _ in range(calls):
            self._call(*self._tensors)
        self.kit.synchronize()
        return (time.perf_counter() - began) / calls
