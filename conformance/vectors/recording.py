"""Turns the corpus into vectors, by noting each kernel call that its cases make."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import spec_ref
from conformance import corpus
from conformance.expected import crop_mirror_normalize, observer, quantization, resample
from conformance.expected.instance_norm import Normalization, running_update
from conformance.harness.execution import run_case
from conformance.model.clause import Case
from conformance.numerics.tolerances import Expected
from conformance.subjects import SUBJECTS
from spec_ref.core.devices import kernels_for
from spec_ref.kernels.crop_mirror_normalize import Crop
from spec_ref.kernels.host import OracleKernels
from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref.kernels.observer import Observation
from spec_ref.kernels.quantization import Scheme
from spec_ref.kernels.resample import Axis
from spec_ref.kernels.rounding import ieee

DEVICE = "recorder"
# About Module and the like, whose calls of a kernel are incidental.
NOT_NUMERIC = ("module.*", "layer.*", "companion.*", "norm.gradient-is-derivative")
# Each accepts two results, which one expected value cannot say.
WITH_LATITUDE = ("resample.length-unchanged", "resample.non-finite", "resample.zero-weight")


class Vector(NamedTuple):
    kernel: str
    dtype: str
    """Of every output."""
    arguments: dict[str, Any]
    inputs: dict[str, np.ndarray]
    outputs: dict[str, Expected]






class _Recorder(OracleKernels):
    def __init__(self) -> None:
        self.vectors: list[Vector] = []

    def _note(self, kernel: str, dtype: Any, arguments: Any, outputs: Any, **inputs: Any) -> None:
        given = {name: array.copy() for name, array in inputs.items() if array is not None}
        self.vectors.append(Vector(kernel, np.dtype(dtype).name, arguments, given, outputs))

    def instance_norm_forward(
        self, x: Any, weight: Any, bias: Any, eps: float, running: RunningStatistics | None
    ) -> tuple[np.ndarray, Any]:
        before = None if running is None else (running.mean.copy(), running.variance.copy())
        frozen = before if running and running.frozen else None
        due, buffers = Normalization(x, weight, bias, eps, frozen), ("running_mean", "running_var")
        arguments, outputs = {"eps": eps, "frozen": frozen is not None}, {"y": due.y}
        if running and before and not frozen:
            outputs |= zip(buffers, running_update(x, *before, running.momentum), strict=True)
        state = dict(zip(buffers, before or (), strict=False))
        momentum = {"momentum": running.momentum} if running and not frozen else {}
        inputs = {"x": x, "weight": weight, "bias": bias, **state}
        self._note("instance_norm_forward", x.dtype, arguments | momentum, outputs, **inputs)
        y, saved = super().instance_norm_forward(x, weight, bias, eps, running)
        return y, (saved, due, arguments, state if frozen else {})

    def instance_norm_backward(
        self, dy: Any, x: Any, weight: Any, saved: Any, parameter_gradients: bool
    ) -> Any:
        own, due, arguments, state = saved
        names = ("dx", "dweight", "dbias") if parameter_gradients else ("dx",)
        outputs = dict(zip(names, due.gradients(dy), strict=False))
        inputs = {"dy": dy, "x": x, "weight": weight, **state}
        self._note("instance_norm_backward", x.dtype, arguments, outputs, **inputs)
        return super().instance_norm_backward(dy, x, weight, own, parameter_gradients)

    def resample_forward(self, x: np.ndarray, axes: tuple[Axis, ...]) -> np.ndarray:
        if x.dtype.kind == "f":
            arguments = {"axes": [axis._asdict() for axis in axes]}
            self._note(
                "resample_forward", x.dtype, arguments, {"y": resample.forward(x, axes)}, x=x
            )
        return super().resample_forward(x, axes)

    def resample_backward(self, dy: np.ndarray, axes: tuple[Axis, ...]) -> np.ndarray:
        arguments, due = {"axes": [axis._asdict() for axis in axes]}, resample.backward(dy, axes)
        self._note("resample_backward", dy.dtype, arguments, {"dx": due}, dy=dy)
        return super().resample_backward(dy, axes)

    def crop_mirror_normalize(self, images: np.ndarray, mirror: Any, crop: Crop) -> np.ndarray:
        arguments = {name: value for name, value in asdict(crop).items() if name != "dtype"}
        due = {"y": crop_mirror_normalize.of_window(images, mirror, crop)}
        self._note(
            "crop_mirror_normalize", crop.dtype, arguments, due, images=images, mirror=mirror
        )
        return super().crop_mirror_normalize(images, mirror, crop)

    def observe(
        self, x: Any, step: Any, moving_max: Any, moving_min: Any, observation: Observation
    ) -> tuple[np.ndarray, np.ndarray]:
        state = observer.next_state(x, int(step[0]), moving_max, moving_min, observation)
        due = (*state, *_from_any_allowed_state(state, x.dtype, observation))
        outputs = dict(zip(("moving_max", "moving_min", "scale", "zero_point"), due, strict=True))
        inputs = {"x": x, "step": step, "moving_max": moving_max, "moving_min": moving_min}
        if -(2**53) < observation.last_step < 2**53:  # Some readers of JSON hold no more.
            self._note("observe", x.dtype, asdict(observation), outputs, **inputs)
        return super().observe(x, step, moving_max, moving_min, observation)

    def observe_slices(self, x: np.ndarray, scheme: Scheme) -> tuple[np.ndarray, np.ndarray]:
        scale, zero_point = quantization.observed(x, False, **_scheme_options(scheme))
        outputs = {"scale": scale, "zero_point": zero_point}
        self._note("observe_slices", x.dtype, asdict(scheme), outputs, x=x)
        return super().observe_slices(x, scheme)

    def quantize(self, x: Any, scale: Any, zero_point: Any, scheme: Scheme, restore: bool) -> Any:
        due = {"y": quantization.forward(x, scale, zero_point, restore, **_scheme_options(scheme))}
        arguments = asdict(scheme) | {"restore": restore}
        self._note("quantize", x.dtype, arguments, due, x=x, scale=scale, zero_point=zero_point)
        return super().quantize(x, scale, zero_point, scheme, restore)


def numeric_cases() -> list[Case]:
    return [
        case
        for case in corpus.cases_of_kind("behaviour")
        if SUBJECTS[case.class_name].operator
        and not any(map(case.matches, (*NOT_NUMERIC, *WITH_LATITUDE)))
    ]


def vectors_of(cases: list[Case], scratch: Path) -> Iterator[list[Vector]]:
    """For each case in turn."""
    spec_ref.register_device(DEVICE, _Recorder)
    backend, recorder = (
        replace(spec_ref.load_backend("reference"), device=DEVICE),
        kernels_for(DEVICE),
    )
    assert isinstance(recorder, _Recorder)
    for case in cases:
        recorder.vectors = []
        run_case(backend, case, scratch)
        yield recorder.vectors
