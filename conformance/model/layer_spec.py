"""The one declaration of a class, from which its cases, programs, vectors and pages derive."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from conformance.model.spaces import Sample, Space
from spec_ref.kernels.operators import Operator

SUBJECTS: dict[str, LayerSpec] = {}
"""Each declaration, by the name with which its cases' ids begin."""


class Example:
    """A call whose results were worked out without the oracle.

    Args:
        call: an array is a nested list, in the case's dtype, or an ndarray with its own.
        dy: the output's gradient, for an example of the backward pass.
        due: ``y``, a buffer's name, or ``d`` and the name of ``x`` or of a parameter.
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
    """What it computes with on the device."""
    variant: Callable[..., str] | None = None
    """Names a call's row of the support table, from some of the forward kernel's arguments. One
    of an operator's classes has it."""
    record_kernel: str = ""
    """What it reads or decodes with on the device, if it has no operator."""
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
    """The first part of its generated clauses' ids."""
    statement: str = ""
    """What it computes, if no clause of its own says so."""
    worked: Mapping[str, Example] = field(default_factory=dict)
    errors: Mapping[str, Raises] = field(default_factory=dict)
    space: Space | None = None
    workloads: Workloads | None = None
    has_channels: bool = False
    """Its input is ``(N, C, ...)`` and its space has ``channels``, so it is swept channels-last."""

    # How a call is made and judged
    inputs: Sequence[str] = ("x",)
    axes: Sequence[str] = ()
    """The names of the axes of ``x``, if not batch, channels and those of a plane."""
    differentiable: bool = True
    """If its operator is."""
    dtype_argument: str = ""
    """The constructor's argument for the result's dtype, if its inputs do not set that."""
    results_follow_state: bool = False
    """Its results are those of eval mode from the backend's own new state."""
    alternatives: Callable[[Mapping[str, Any], tuple[int, ...]], Sequence[Any]] | None = None
    """For the options and a shape, the functions of ``x`` among which a backend may choose."""
    run: type | None = None
    """A subclass of `Run`, if its programs have other steps than calls."""
    elements_made: Callable[[Mapping[str, Any], Mapping[str, Any]], int] | None = None
    """No fewer than a step of a program makes beyond its own arrays, for the limit on replays."""

    def __post_init__(self) -> None:
        if SUBJECTS.setdefault(self.class_name, self) is not self:
            raise ValueError(f"{self.class_name} is declared twice")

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
        return own + [self.record_kernel] * bool(self.record_kernel)

    @property
    def has_gradient(self) -> bool:
        return bool(self.differentiable and self.operator and self.operator.gradient_places)
