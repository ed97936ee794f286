"""What a workload supplies, and how it becomes cases of the corpus."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.cells import CHANNELS_LAST, CONTIGUOUS
from conformance.model.clause import Arguments, Case, Clause, params
from conformance.model.layer_spec import LayerSpec
from spec_ref.kernels.arrays import from_channels_last_order
from spec_ref.kernels.floats import is_floating

LARGE = (
    "On a large workload the backend is not slower than the reference. Its timed results are "
    "right, and complete when synchronize returns."
)
TINY = "On a tiny workload the time is only reported, but the timed results are right."

# Ten times the 50 MB cache of an H100.
PAST_CACHE_BYTES = 512 * 2**20
# A prime, so that the repeats of the noise line up with no row or plane.
NOISE_PERIOD = 1_000_003

Inputs = tuple[np.ndarray, ...]
Outputs = Sequence[Any]


class Windows(Sequence[tuple[Any, ...]]):
    """The inputs of many calls, cut from one long batch. Each starts a sample after the last.

    They all differ, yet a device needs only one upload for them.
    """

    def __init__(self, batch: Inputs, samples: int) -> None:
        self._batch, self._samples = batch, samples

    def __len__(self) -> int:
        return self._batch[0].shape[0] - self._samples + 1

    def __getitem__(self, call: Any) -> Any:
        start = range(len(self))[call]
        return tuple(values[start : start + self._samples] for values in self._batch)

    def last(self, calls: int) -> Windows:
        return Windows(tuple(values[len(self) - calls :] for values in self._batch), self._samples)

    def converted(self, convert: Callable[[np.ndarray], Any]) -> Windows:
        return Windows(tuple(map(convert, self._batch)), self._samples)


class Workload(ABC):
    """One piece of work, which each contestant does on the same values.

    `shape` is the input's, with independent samples along its first axis.
    """

    calls = 1
    """The fewest calls, each with inputs of its own, that are timed together."""
    rehearsals = 0
    """Untimed calls just before those, without which a short one mostly times cold code."""

    def __init__(
        self, kit: Kit, shape: tuple[int, ...], layout: str = CONTIGUOUS, **options: Any
    ) -> None:
        self._layout = layout
        self.shape, self.dtype, self.options = shape, np.dtype(kit.dtype), options
        self.random = kit.random
        self._noise: dict[tuple[int, np.dtype], np.ndarray] = {}

    @staticmethod
    def of(case: Case) -> type[Workload]:
        assert case.subject.workloads is not None
        return case.subject.workloads.kind

    @classmethod
    @abstractmethod
    def compulsory_bytes(cls, shape: tuple[int, ...], itemsize: int, **options: Any) -> int:
        """What one call must read and write, however it is done."""

    @classmethod
    def products(cls, shape: tuple[int, ...], **options: Any) -> int:
        """How many one call must form, if they can take longer than its bytes."""
        return 0

    @abstractmethod
    def fresh_inputs(self) -> Inputs:
        """Other values each time."""

    @abstractmethod
    def prepare(self, kit: Kit) -> Callable[..., Outputs]:
        """The call to time on `kit`'s backend. It takes the inputs as tensors."""

    @abstractmethod
    def check(self, kit: Kit, inputs: Inputs, outputs: Outputs) -> None:
        """Hold parts of the outputs, chosen at random, to the spec's tolerances."""

    def noise(self, shape: tuple[int, ...], dtype: Any = None) -> np.ndarray:
        """A window at a random place on stored noise, which is far quicker than drawing it."""
        count, dtype = math.prod(shape), np.dtype(dtype or self.dtype)
        if (count, dtype) not in self._noise:
            if is_floating(dtype):
                values = self.random.uniform(0.01, 2, NOISE_PERIOD) * self.random.choice(
                    [-0.5, 1], NOISE_PERIOD
                )
            else:
                values = self.random.randint(0, 256, NOISE_PERIOD)
            self._noise[count, dtype] = np.resize(values.astype(dtype), count + NOISE_PERIOD)
        start = self.random.randint(NOISE_PERIOD)
        window = self._noise[count, dtype][start : start + count].reshape(shape)
        if self.is_channels_last(window):
            return from_channels_last_order(window.reshape(shape[0], *shape[2:], shape[1]))
        return window

    def is_channels_last(self, operand: Any) -> bool:
        return self._layout == CHANNELS_LAST and operand.ndim > 2

    def some(self, length: int) -> list[slice]:
        """The last place on an axis, and one at random."""
        return [slice(at, at + 1) for at in {length - 1, self.random.randint(length)}]


def clauses_for(layer: LayerSpec) -> Iterator[Clause]:
    """On an accelerator each large case of an operator runs again, in float32 and float16, with a
    batch that puts it well past any cache."""
    if layer.workloads is None:
        return
    kind, large, tiny, name, channels_last = layer.workloads

    def clause(suffix: str, statement: str, cases: Mapping[str, Arguments], **more: Any) -> Clause:
        def check(kit: Kit, **arguments: Any) -> None:
            kit.require_bench().measure(kit, kind, statement is LARGE, **arguments)

        id = f"speed.{name or layer.chapter}{suffix}"
        return Clause(
            id, statement, [layer.class_name], ["forward"], check, cases, kind="performance", **more
        )

    yield clause("", LARGE, {label: params(**case) for label, case in large.items()})
    if tiny:
        yield clause("-tiny", TINY, {label: params(**case) for label, case in tiny.items()})
    if layer.operator:
        for suffix, dtype in (("-past-cache", "float32"), ("-past-cache-half", "float16")):
            enlarged = {
                label: params([dtype], **_past_cache(kind, dtype, **case))
                for label, case in large.items()
            }
            yield clause(suffix, LARGE, enlarged, accelerators_only=True)
    if channels_last:
        laid_out = {label: {**c, "layout": CHANNELS_LAST} for label, c in channels_last.items()}
        cases = {label: params(**case) for label, case in laid_out.items()}
        yield clause("-channels-last", LARGE, cases, layout=CHANNELS_LAST)
        cases = {n: params(**_past_cache(kind, "float32", **case)) for n, case in laid_out.items()}
        yield clause(
            "-channels-last-past-cache", LARGE, cases, layout=CHANNELS_LAST, accelerators_only=True
        )


def _past_cache(
    workload: type[Workload], dtype: str, shape: tuple[int, ...], **options: Any
) -> dict[str, Any]:
    moved = workload.compulsory_bytes(shape, np.dtype(dtype).itemsize, **options)
    # Each pass has its own kernels to put past the cache, and its own time on the host to hide.
    passes = 1 + options.get("backward", False)
    samples = shape[0] * math.ceil(passes * PAST_CACHE_BYTES / moved)
    # The reference would take minutes on it all.
    return {"shape": (samples, *shape[1:]), "reference_samples": -(-shape[0] // 4), **options}
