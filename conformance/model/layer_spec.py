"""The one declaration of a class, from which its cases, programs, vectors and pages derive."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from conformance.model.spaces import Sample, Space
from spec_ref.backend import ALL_FLOAT_DTYPES
from spec_ref.kernels.operators import Operator

SUBJECTS: dict[str, LayerSpec] = {}
"""Each declaration, by the name with which its cases' ids begin."""

Form = Callable[..., Any]
"""``form(flow, *inputs, ...)``. It is given by name those that it takes of the options, the
parameters, the buffers and ``training``."""


class Example:
    """A call whose results were worked out without the oracle.

    Args:
        call: an array is a nested list, in the case's dtype, or an ndarray with its own.
        dy: the output's gradient, for an example of the backward pass.
        due: ``y``, a buffer's name, or ``d`` and the name of an input or of a parameter.
    """

    def __init__(self, call: Sample, dy: Any = None, **due: Any) -> None:
        self.call, self.dy, self.due = call, dy, due


class Raises(NamedTuple):
    """A call that is refused, by the constructor or by forward."""

    error: type[Exception] | tuple[type[Exception], ...]
    call: Sample

    @property
    def types(self) -> tuple[type[Exception], ...]:
        return self.error if isinstance(self.error, tuple) else (self.error,)


class Workloads(NamedTuple):
    """What is timed. Each case has a ``shape``, perhaps ``backward``, and further arguments."""

    kind: type
    """A subclass of `Workload`."""
    large: Mapping[str, Mapping[str, Any]]
    tiny: Mapping[str, Mapping[str, Any]] | None = None
    name: str = ""
    """In its clauses' ids, if not the layer's chapter."""
    channels_last: Mapping[str, Mapping[str, Any]] | None = None


@dataclass(frozen=True, kw_only=True)
class LayerSpec:
    path: str
    """Where it is in the namespace. It is empty for the namespace's own functions."""
    profile: str = "companions"
    operator: Operator | None = None
    """What it computes with on the device. If it is composed of several, the chief one, if any."""
    variant: Callable[..., str] | None = None
    """Names a call's row of the support table, from some of the forward kernel's arguments. One
    of an operator's classes has it."""
    record_kernel: str = ""
    """What it reads or decodes with on the device, if it has no operator."""
    own_kernels: Sequence[str] = ()
    """If it is composed without an operator, those that a device must not leave to the host."""
    is_module: bool = True
    """Otherwise it is a function, Tensor, or a second name for a class."""
    signatures: Mapping[str, str] = field(default_factory=dict)
    """Of its own members, without ``self``. They are its page, unless it has a file for that."""

    # A typical instance and call, for the clauses that layers share. `kit` is a `Kit`.
    arguments: Mapping[str, Any] | Callable[[Any], dict[str, Any]] = field(default_factory=dict)
    typical_inputs: Callable[[Any], tuple[Any, ...]] | None = None
    """New values on each call, of the same shapes. By default, those of the usual sample."""
    read: Callable[[Any, Any], Any] | None = None
    """An output as plain lists, if it is not made of ordinary tensors."""
    shown_as: str = ""
    """Its name in ``repr``, if that is not its own."""
    extra_repr: str = ""
    parameters: tuple[str, ...] = ()
    buffers: tuple[str, ...] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Arguments other than the defaults, each of which is kept as an attribute."""

    # What cases are generated from
    chapter: str = ""
    """The first part of its generated clauses' ids. In a family it follows from the name."""
    statement: str = ""
    """What it computes, if no clause of its own says so."""
    worked: Mapping[str, Example] = field(default_factory=dict)
    errors: Mapping[str, Raises] = field(default_factory=dict)
    space: Space | None = None
    brief: bool = False
    """Another declaration sweeps its kernels in full, so it takes only the shorter sweeps."""
    dtypes: Sequence[str] = ALL_FLOAT_DTYPES
    forms: Mapping[str, Form | None] = field(default_factory=dict)
    """Other ways to make the call, by their paths. None passes all options and state by name."""
    workloads: Workloads | None = None
    has_channels: bool = False
    """Its input is ``(N, C, ...)`` and its space has ``channels``, so it is swept channels-last."""

    # How a call is made and judged
    inputs: Sequence[str] = ("x",)
    gradients: Sequence[str] = ("x",)
    """The inputs that have one, where they are given as floating arrays."""
    call: Form | None = None
    """How it is called, if not with its inputs in order and a function's options by name. A module
    is passed as ``module``, and the options that this names are not for its constructor."""
    outputs: Sequence[str] = ()
    """The names of its results, if several have a gradient. The first is ``y``."""
    axes: Sequence[str] = ()
    """The names of the axes of ``x``, if not batch, channels and those of a plane."""
    differentiable: bool = True
    """If its operator is."""
    dtype_argument: str = ""
    """The constructor's argument for the result's dtype, if its inputs do not set that."""
    results_follow_state: bool = False
    """Its results are those of eval mode from the backend's own new state."""
    alternatives: Callable[[Mapping[str, Any], tuple[int, ...]], Sequence[Any]] | None = None
    """For the options and a shape, the functions of the inputs among which a backend may choose.
    They run on the bounds device in the module's place."""
    run: type | None = None
    """A subclass of `Run`, if its programs have other steps than calls."""
    elements_made: Callable[[Mapping[str, Any], Mapping[str, Any]], int] | None = None
    """No fewer than a step of a program makes beyond its own arrays, for the limit on replays."""

    def __post_init__(self) -> None:
        if SUBJECTS.setdefault(self.class_name, self) is not self:
            raise ValueError(f"{self.class_name} is declared twice")
        if self.is_of_a_family and not self.chapter:
            words = re.sub(r"(?<=[a-z]{2})(?<!Re)(?=[A-Z])|_", "-", self.class_name)
            object.__setattr__(self, "chapter", words.strip("-").lower())

    @property
    def is_of_a_family(self) -> bool:
        """Whether its profile is one beyond those of the default run."""
        return self.profile not in ("core", "companions")

    @property
    def computes(self) -> bool:
        """Whether its calls take tensors to tensors, which a run of the reference can judge."""
        if self.is_of_a_family:
            return self.space is not None
        return self.operator is not None

    @property
    def class_name(self) -> str:
        return self.path.rpartition(".")[2] or "flow"

    @property
    def name(self) -> str:
        return self.shown_as or self.class_name

    @property
    def operator_name(self) -> str:
        return self.operator.name if self.operator else ""

    @property
    def kernels(self) -> list[str]:
        """A device has a part in its results only through these."""
        own = [kernel.name for kernel in self.operator.kernels] if self.operator else []
        return [*own, *self.own_kernels, *[self.record_kernel] * bool(self.record_kernel)]

    @property
    def has_gradient(self) -> bool:
        if self.is_of_a_family:  # Other operations may compose its gradient.
            return self.differentiable and self.computes
        return bool(self.differentiable and self.operator and self.operator.gradient_places)
