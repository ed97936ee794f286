"""Turns the corpus into vectors, by noting each kernel call that its cases make."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import fields, is_dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import spec_ref
from conformance import corpus
from conformance.harness.bounds_device import as_exact, run_kernel
from conformance.harness.execution import run_case
from conformance.model.clause import Case
from conformance.numerics.bounded import Bounded
from conformance.numerics.tolerances import Expected
from spec_ref.core.devices import kernels_for
from spec_ref.kernels.floats import is_floating
from spec_ref.kernels.host import OracleKernels
from spec_ref.kernels.operators import OPERATORS, Kernel, Operator

DEVICE = "recorder"
# Some readers of JSON hold no larger integer.
LARGEST_INTEGER = 2**53
STATE_NAMES = {"running.mean": "running_mean", "running.variance": "running_var"}


class Vector(NamedTuple):
    kernel: str
    dtype: str
    """Of its floating arrays."""
    arguments: dict[str, Any]
    inputs: dict[str, np.ndarray]
    outputs: dict[str, Expected]
    """Indices and truth values keep their dtype."""


def _fields(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _with_bounds(value: Any) -> Any:
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{name: as_exact(item) for name, item in _fields(value).items()})
    return as_exact(value)


def _flattened(arguments: dict[str, Any]) -> dict[str, Any]:
    """A dataclass gives its fields, and a tuple of named tuples a list of dicts."""
    flat: dict[str, Any] = {}
    for name, value in arguments.items():
        if is_dataclass(value):
            flat |= {STATE_NAMES.get(f"{name}.{k}", k): item for k, item in _fields(value).items()}
        elif isinstance(value, tuple):
            flat[name] = [item._asdict() if hasattr(item, "_asdict") else item for item in value]
        else:
            flat[name] = value
    return {name: v for name, v in flat.items() if v is not None and not isinstance(v, np.dtype)}


def _as_in_version_1(kernel: str, given: dict[str, Any], outputs: dict[str, Any]) -> None:
    """The instance norm's vectors always have ``frozen``, and list only what it makes relevant."""
    frozen, buffers = given.setdefault("frozen", False), list(STATE_NAMES.values())
    unused = ["momentum"] * frozen
    if kernel.endswith("backward"):
        unused = ["momentum", "bias", *buffers * (not frozen)]
    for name in unused:
        given.pop(name, None)
    for name in buffers * frozen:
        outputs.pop(name, None)


def _has_several_right_results(arguments: dict[str, Any], outputs: dict[str, Bounded]) -> bool:
    """A vector has one expected value, so it cannot allow NaN for an infinity, or a copy (OP-8)."""
    axes = arguments.get("axes", ())
    if any(a["scale"] not in (None, 1) for a in axes) and all(
        a["source"] == a["target"] for a in axes
    ):
        return True
    return any(
        (due.undefined() | (np.isinf(due.value) & np.isinf(due.error))).any()
        for due in outputs.values()
        if isinstance(due, Bounded)
    )


class _Recorder(OracleKernels):
    """What a forward kernel saves is opaque, so its backward vector has its arguments instead."""

    def __init__(self) -> None:
        self.vectors: list[Vector] = []
        for operator in OPERATORS.values():
            if operator.is_random:
                continue
            setattr(self, operator.forward.name, partial(self._forward, operator))
            if operator.backward is not None:
                setattr(self, operator.backward.name, partial(self._backward, operator))

    def _forward(self, operator: Operator, *arguments: Any) -> Any:
        kernel = operator.forward
        before = {
            name: value.copy() if isinstance(value, np.ndarray) else value
            for name, value in _flattened(_named(kernel, arguments)).items()
        }
        exact = list(map(_with_bounds, arguments))
        results = getattr(OracleKernels, kernel.name)(self, *arguments)
        if isinstance(results, np.ndarray) and not any(
            is_floating(array.dtype) for array in (results, arguments[0])
        ):
            return results
        due = run_kernel(operator, kernel, *exact)
        if operator.saves:
            due, results = due[0], (results[0], (results[1], due[1], before))
        after = _flattened(_named(kernel, exact))
        state = (STATE_NAMES.get(name, name) for name in operator.state)
        outputs = dict(zip(operator.outputs, due if isinstance(due, tuple) else [due], strict=True))
        self._note(operator, kernel, before, {n: after[n] for n in state if n in after} | outputs)
        return results

    def _backward(self, operator: Operator, *arguments: Any) -> Any:
        kernel = operator.backward
        assert kernel is not None
        own = _named(kernel, arguments)
        exact, given = {name: _with_bounds(value) for name, value in own.items()}, dict(own)
        if operator.saves:
            own["saved"], exact["saved"], forward = given.pop("saved")
            given |= forward
        count = len(operator.gradient_places) if given.pop("parameter_gradients", False) else 1
        names = [f"d{operator.forward.parameters[place]}" for place in operator.gradient_places]
        due = run_kernel(operator, kernel, *exact.values())
        outputs = dict(zip(names[:count], due if isinstance(due, tuple) else [due], strict=False))
        self._note(operator, kernel, _flattened(given), outputs)
        return getattr(OracleKernels, kernel.name)(self, *own.values())

    def _note(
        self, operator: Operator, kernel: Kernel, given: dict[str, Any], outputs: dict[str, Bounded]
    ) -> None:
        if operator.name == "instance_norm":
            given = dict(given)
            _as_in_version_1(kernel.name, given, outputs)
        inputs = {name: a.copy() for name, a in given.items() if isinstance(a, np.ndarray)}
        arguments = {name: value for name, value in given.items() if name not in inputs}
        fits_json = all(abs(v) < LARGEST_INTEGER for v in arguments.values() if isinstance(v, int))
        if fits_json and not _has_several_right_results(arguments, outputs):
            arrays: list[Any] = [*outputs.values(), *inputs.values()]
            dtype = next(array.dtype.name for array in arrays if is_floating(array.dtype))
            due = {
                name: output.expected() if isinstance(output, Bounded) else Expected(output)
                for name, output in outputs.items()
            }
            self.vectors.append(Vector(kernel.name, dtype, arguments, inputs, due))


def _named(kernel: Kernel, arguments: Any) -> dict[str, Any]:
    return dict(zip(kernel.parameters, arguments, strict=True))


def numeric_cases(profiles: Collection[str]) -> list[Case]:
    return [
        case
        for case in corpus.cases_in(profiles)
        if case.clause.kind == "behaviour"
        and case.subject.operator
        and not case.subject.operator.is_random
        and case.clause.vectors
        and not case.clause.is_huge
    ]


def vectors_of(cases: list[Case], scratch: Path) -> Iterator[list[Vector]]:
    """For each case in turn."""
    spec_ref.register_device(DEVICE, _Recorder)
    backend = replace(spec_ref.load_backend("reference"), device=DEVICE)
    recorder = kernels_for(DEVICE)
    assert isinstance(recorder, _Recorder)
    for case in cases:
        recorder.vectors = []
        run_case(backend, case, scratch)
        yield recorder.vectors
