"""Declaring an operator: its formula, its gradient, and what `apply` must know to call them.

A device's kernel is its method with the formula's name. The device ``"cpu"`` runs the formula.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, Literal

import numpy as np

from spec_ref.kernels.host import OracleKernels
from spec_ref.kernels.protocol import DeviceKernels
from spec_ref.kernels.rounding import widened

Formula = Callable[..., Any]

OPERATORS: dict[str, Operator] = {}


def _like_input(x: Any, *_: Any) -> np.ndarray:
    return np.empty(x.shape, x.dtype)


class Kernel:
    """One direction of an operator."""

    def __init__(self, formula: Formula) -> None:
        parameters = inspect.signature(formula).parameters
        self.formula, self.name = formula, formula.__name__
        self.parameters = tuple(parameters)
        self.arrays = tuple(n for n, p in parameters.items() if "ndarray" in str(p.annotation))


@dataclass(eq=False)
class Operator:
    forward: Kernel
    name: str
    """The key under which a backend declares its dtypes. By default, the formula's name."""
    sharding: Literal["elementwise", "rows", "whole"] = "whole"
    """What a rank needs of a global input: any piece, some rows along axis 0, or all of it."""
    per_row: Sequence[str] = ()
    """Further operands that may have an entry for each of those rows."""
    outputs: Sequence[str] = ("y",)
    """Only the first has a gradient."""
    state: Sequence[str] = ()
    """The buffers that it may update in place, as ``argument`` or ``argument.field``."""
    promotes: bool = False
    """Operands of different floating dtypes are cast to the widest. Otherwise they are refused."""
    empty: Callable[..., Any] = _like_input
    """Its result, or a tuple of them, if an operand has no elements. No kernel runs then. For any
    operands it has the due shape and dtype, and reads no more of them than theirs."""
    plumbing: bool = False
    """A device that lacks its kernels runs the formulas on the host."""
    is_random: bool = False
    """A device may draw in its own way, so its results are specified by their properties."""
    passes_gradient: bool = False
    """The input's gradient is the output's, and needs no kernel."""
    rounds_itself: bool = False
    """The formula specifies its own precision. Otherwise it runs in float64, and is rounded."""
    backward: Kernel | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if OPERATORS.setdefault(self.name, self) is not self:
            raise ValueError(f"two operators are named {self.name}")
        names = self.forward.parameters
        self.gradient_places = [0] if self.passes_gradient else []
        """Of the arguments that have a gradient."""
        self.read_places: list[int] = []
        """Of the arguments that the backward kernel takes too."""
        self.saves = False
        """The forward kernel returns a pair, whose second item is for the backward kernel alone."""
        self.operand_places = [names.index(a) for a in self.forward.arrays if a not in self.state]
        self.state_places = [
            (names.index(argument), attribute)
            for argument, _, attribute in (name.partition(".") for name in self.state)
        ]
        self._add_method(self.forward)

    def gradient(self, of: Sequence[str] = ("x",)) -> Callable[[Formula], Formula]:
        """Declare the backward formula, which returns the gradient of each argument in `of`.

        It takes ``dy``, and then by name any of the forward's arguments, its outputs, ``x_shape``,
        ``saved``, and last ``parameter_gradients``: whether any gradient but the first is needed.
        """

        def declare(formula: Formula) -> Formula:
            self.backward, names = Kernel(formula), self.forward.parameters
            self.gradient_places = [names.index(name) for name in of]
            self.read_places = [names.index(n) for n in self.backward.arrays if n in names]
            self.saves = "saved" in self.backward.parameters
            for kernel in self.kernels:
                self._add_method(kernel)
            return formula

        return declare

    @property
    def kernels(self) -> list[Kernel]:
        return [kernel for kernel in (self.forward, self.backward) if kernel is not None]

    def widening(self, kernel: Kernel) -> dict[str, Any]:
        """The options with which `widened` runs one of its formulas."""
        options = {"state": self.state, "saves": self.saves} if kernel is self.forward else {}
        return {name: value for name, value in options.items() if value}

    def _add_method(self, kernel: Kernel) -> None:
        formula = kernel.formula
        if not self.rounds_itself:
            formula = widened(np.float64, **self.widening(kernel))(formula)

        def absent(kernels: DeviceKernels, *arguments: Any, **named: Any) -> Any:
            if not self.plumbing:
                raise kernels._unsupported(kernel.name)
            given = dict(zip(kernel.parameters, arguments, strict=False), **named)
            arrays = {name: given[name] for name in kernel.arrays if given[name] is not None}
            results = formula(**given | {name: kernels.to_host(a) for name, a in arrays.items()})

            def back(result: Any) -> Any:
                first = arrays[kernel.arrays[0]]
                return None if result is None else kernels._from_host_like(first, result)

            return tuple(map(back, results)) if isinstance(results, tuple) else back(results)

        def oracle(kernels: DeviceKernels, *arguments: Any, **named: Any) -> Any:
            return formula(*arguments, **named)

        own = inspect.signature(kernel.formula)
        receiver = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
        for owner, method in ((DeviceKernels, absent), (OracleKernels, oracle)):
            vars(method)["__signature__"] = own.replace(
                parameters=[receiver, *own.parameters.values()]
            )
            setattr(owner, kernel.name, wraps(kernel.formula)(method))


def operator(name: str = "", **options: Any) -> Callable[[Formula], Operator]:
    """Declare a forward formula. The options are the fields of `Operator`."""
    return lambda formula: Operator(Kernel(formula), name or formula.__name__, **options)
