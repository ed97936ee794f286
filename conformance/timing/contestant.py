"""One backend's part in a contest: it takes inputs, is timed on them, and is checked."""

from __future__ import annotations

import gc
import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.timing.estimates import FEWEST_SAMPLES
from conformance.timing.workload import Inputs, Outputs, Windows, Workload
from spec_ref.kernels.arrays import to_channels_last_order

REST_SECONDS, RESTS_AT_MOST = 0.005, 20
CALL_SECONDS, SAMPLE_SECONDS, MOST_SAMPLES, MOST_IN_A_ROW = 0.1, 2e-3, 15, 100


def clocked(work: Callable[[], object], synchronize: Callable[[], None]) -> float:
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        began = time.perf_counter()
        work()
        synchronize()
        return time.perf_counter() - began
    finally:
        if was_collecting:
            gc.enable()


def let_threads_rest() -> None:
    """OpenMP's threads spin for milliseconds after their work, which would slow whoever is next."""
    for _ in range(RESTS_AT_MOST):
        used = time.process_time()
        time.sleep(REST_SECONDS)
        if time.process_time() - used < REST_SECONDS / 4:
            return


def sampled(
    work: Callable[[], object], synchronize: Callable[[], None]
) -> tuple[float, list[float]]:
    """The time of the first call, and those of later ones."""
    let_threads_rest()
    first, began = clocked(work, synchronize), time.perf_counter()
    count = min(math.ceil(SAMPLE_SECONDS / clocked(work, synchronize)), MOST_IN_A_ROW)
    seconds: list[float] = []
    while len(seconds) < FEWEST_SAMPLES or (
        len(seconds) < MOST_SAMPLES and time.perf_counter() - began < CALL_SECONDS
    ):
        seconds.append(clocked(lambda: [work() for _ in range(count)], synchronize) / count)
    return first, seconds


class Contestant:
    def __init__(self, kit: Kit, workload: Workload, samples: int | None = None) -> None:
        """With `samples`, it works on that many from the start of each batch."""
        self.kit, self._workload, self._samples = kit, workload, samples
        self.calls, self.rehearsals = workload.calls, workload.rehearsals
        self._call = workload.prepare(kit)
        self._inputs: list[Inputs] = []
        self._tensors: list[list[Any]] = []
        self.outputs: list[Outputs] = []
        self.first_call = 0.0
        self.seconds: list[float] = []
        """For one call, in each round after the first."""
        self.host_seconds: list[float] = []
        """The part of that which passed before the calls had returned."""
        self.late_seconds: list[float] = []
        """How much longer the outputs took to read the first time than the second."""

    def get_ready(self, inputs: Sequence[Inputs]) -> None:
        """It takes the last inputs for its timed calls, and those before for a rehearsal."""
        let_threads_rest()
        self._load(inputs)
        for tensors in self._tensors[: -self.calls]:
            self._call(*tensors)
        self.kit.synchronize()

    def _load(self, inputs: Sequence[Inputs]) -> None:
        """New values go into the same tensors, so a result recalled by address or id is wrong."""
        self.outputs = []
        self._inputs = [
            tuple(array[: self._samples] for array in call)
            for call in list(inputs)[-self.calls - self.rehearsals :]
        ]
        if isinstance(inputs, Windows) and self._samples is None:
            views = inputs.last(len(self._inputs)).converted(self._uploaded)
            dense = ([view.clone() for view in call] for call in views)
        else:
            dense = ([self._uploaded(array) for array in call] for call in self._inputs)
        new = ([self._in_layout(tensor) for tensor in call] for call in dense)
        with self.kit.flow.no_grad():
            for call, tensors in enumerate(new):
                if call == len(self._tensors):
                    self._tensors.append(tensors)
                    continue
                for target, source in zip(self._tensors[call], tensors, strict=True):
                    target.copy_(source)
        self.kit.synchronize()

    def _uploaded(self, values: np.ndarray) -> Any:
        """With its axes in the order of its memory."""
        is_permuted = self._workload.is_channels_last(values)
        return self.kit.uploaded(to_channels_last_order(values) if is_permuted else values)

    def _in_layout(self, tensor: Any) -> Any:
        if not self._workload.is_channels_last(tensor):
            return tensor
        return tensor.permute(0, tensor.ndim - 1, *range(1, tensor.ndim - 1)).detach()

    def warm_up(self, inputs: Sequence[Inputs]) -> None:
        self._load(inputs)
        self.first_call = clocked(
            lambda: self.outputs.append(self._call(*self._tensors[-1])), self.kit.synchronize
        )
        self.check()

    def queue_up_to(self, calls: int, seconds: float) -> None:
        """From now on time so many calls in a row, or as many as it does in `seconds`."""
        self.outputs = []
        self.run()
        affordable = seconds / max(self.withdraw_round(), 1e-9)
        self.calls, self.rehearsals = max(self.calls, int(min(calls, affordable))), 1

    def run(self) -> None:
        def work() -> None:
            began = time.perf_counter()
            # All are held, since a lazy backend need not compute what nobody can read.
            self.outputs = [self._call(*tensors) for tensors in timed]
            self.host_seconds.append((time.perf_counter() - began) / len(timed))

        timed = self._tensors[-self.calls :]
        self.seconds.append(clocked(work, self.kit.synchronize) / len(timed))

    def withdraw_round(self) -> float:
        """Take the latest round out of the figures, and return its time for one call."""
        self.host_seconds.pop()
        return self.seconds.pop()

    def check(self) -> None:
        first, second = (clocked(self._read_corners, self.kit.synchronize) for _ in range(2))
        self.late_seconds.append(first - second)
        inputs = self._inputs[-len(self.outputs) :]
        for call in self._workload.some(len(self.outputs)):
            self._workload.check(self.kit, inputs[call.start], self.outputs[call.start])

    def _read_corners(self) -> None:
        """One element of each output, which a backend that defers its work must then compute."""
        for output in self._tensor_outputs():
            self.kit.host(output.detach()[tuple(slice(n - 1, n) for n in output.shape)])

    def _tensor_outputs(self) -> list[Any]:
        return [output for output in self.outputs[-1] if isinstance(output, self.kit.flow.Tensor)]

    def batched_outputs(self) -> list[np.ndarray]:
        """Those outputs of the last call that have a part for each sample."""
        return [self.kit.host(output) for output in self._tensor_outputs() if output.ndim > 2]
