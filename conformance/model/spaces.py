"""The legal calls of a layer, from which the sweeps and the fuzzer take theirs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from spec_ref.kernels.floats import finfo, is_floating

Point = dict[str, Any]
"""One value for each choice of a space."""

# An operand's special values. Those of the dtype's own are named.
FINITE: tuple[Any, ...] = (0.0, -0.0, 1.0, -1.0, "tiny", "large")
NON_FINITE = (np.nan, np.inf, -np.inf)
# Repeating noise is quicker than drawing it. A prime period lines up with no row, tile or wrap.
NOISE_PERIOD = 10_007


class Extent(NamedTuple):
    """A length, count or offset."""

    odd: int
    """Its tiny value, while another extent is swept."""
    aligned: int
    """A tiny value that suits a fast path."""
    most: int
    """The power of two that real data reaches."""
    costly: bool = False
    """Its large values take too long to try with each option."""


class Noise:
    """Random operands in one dtype, without the subnormals that a device may flush."""

    def __init__(
        self, random: np.random.RandomState, dtype: str, mean: float = 0.0, spread: float = 1.0
    ) -> None:
        """`mean` and `spread` move and stretch all that `normal` draws."""
        self.random, self.dtype, self._mean, self._spread = random, dtype, mean, spread

    @np.errstate(over="ignore")
    def array(self, values: Any) -> np.ndarray:
        # Releases of ml_dtypes differ in whether they round to bfloat16 by way of float32.
        nearly = np.asarray(values, np.float32) if self.dtype == "bfloat16" else values
        rounded = np.array(nearly, dtype=self.dtype)
        rounded[np.abs(rounded) < finfo(self.dtype).smallest_normal] = 0
        return rounded

    def normal(self, shape: Any, mean: Any = 0.0, spread: Any = 1.0) -> np.ndarray:
        drawn = self.random.standard_normal(min(int(np.prod(shape)), NOISE_PERIOD))
        values = np.resize(drawn, shape) * spread + mean
        return self.array(values * self._spread + self._mean)

    def uniform(self, shape: Any, low: float, high: float) -> np.ndarray:
        return self.array(self.random.uniform(low, high, shape))

    def special(self, value: Any) -> float:
        """Products of two tiny or two large values still fit float32."""
        size = 2.0**10 if self.dtype == "float16" else 2.0**40
        return {"tiny": 1 / size, "large": size}.get(value, value)


@dataclass
class Sample:
    """One call of a new module."""

    options: dict[str, Any]
    """The constructor's arguments. An array stands for a tensor."""
    inputs: dict[str, Any]
    """The arguments of forward, by the names in `LayerSpec.inputs`. The first is ``x``."""
    state: dict[str, Any] = field(default_factory=dict)
    """Values for parameters and buffers."""
    training: bool = True

    def operands(self) -> dict[str, np.ndarray]:
        """Its floating arrays."""
        return {
            name: value
            for holder in (self.inputs, self.state, self.options)
            for name, value in holder.items()
            if isinstance(value, np.ndarray) and is_floating(value.dtype)
        }


Edit = Callable[[Sample, Noise], None]


@dataclass(frozen=True, kw_only=True)
class Space:
    build: Callable[[Point, Noise], Sample]
    """A legal call for any point."""
    choices: Mapping[str, Any]
    """Each is a list of options whose first is the usual one, an `Extent`, or a fixed value."""
    variants: Mapping[str, Mapping[str, Any]] = field(default_factory=lambda: {"": {}})
    """Further choices for each mode or rank. A variant has cases of its own."""
    nearby: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    """Further options, which only matter one step away from a fast path or an earlier call."""
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Options that may be any number between two ends. The fuzzer draws them from there too."""
    fast_paths: Mapping[str, Point] = field(default_factory=lambda: {"": {}})
    """The options for which a backend may have a kernel of their own."""
    specials: Mapping[str, Sequence[Any] | Edit] = field(default_factory=dict)
    """An operand's special values, if not the usual; or a named way to make a sample special."""
    special_state: bool = True
    """Whether its parameters and buffers take the usual special values too."""
    searched: Callable[[Point], Iterable[Point]] | None = None
    """For a variant's usual point, the changes at which the obvious float32 rule goes wrong."""
    long_sums: Sequence[Point] = ()
    """Changes that make a result the sum of very many terms. Other variants' are passed over."""
    huge: Mapping[str, Point] = field(default_factory=dict)
    """Calls whose ``batch`` can be repeated past 2^31 elements. ``variant`` names the variant."""

    def choices_of(self, variant: str) -> dict[str, Any]:
        return {**self.choices, **self.variants[variant]}

    def options(self, variant: str, nearby: bool = False) -> dict[str, list[Any]]:
        found = {n: c for n, c in self.choices_of(variant).items() if isinstance(c, list)}
        return {n: [*c, *self.nearby.get(n, ())] for n, c in found.items()} if nearby else found

    def extents(self, variant: str) -> dict[str, Extent]:
        return {n: c for n, c in self.choices_of(variant).items() if isinstance(c, Extent)}

    def usual(self, variant: str, aligned: bool = False) -> Point:
        """The first of each option, with tiny extents."""
        options = {name: values[0] for name, values in self.options(variant).items()}
        extents = {n: e.aligned if aligned else e.odd for n, e in self.extents(variant).items()}
        return self.choices_of(variant) | options | extents

    def long_sums_of(self, variant: str) -> list[Point]:
        foreign = set[str]().union(*self.variants.values()) - self.choices_of(variant).keys()
        return [change for change in self.long_sums if not foreign & change.keys()]

    def specials_of(self, sample: Sample) -> dict[str, Sequence[Any] | Edit]:
        """By default each floating operand has `FINITE`, and ``x`` has `NON_FINITE` too."""
        names = (n for n in sample.operands() if self.special_state or n not in sample.state)
        usual = {name: FINITE + NON_FINITE * (name == "x") for name in names}
        return usual | {n: s for n, s in self.specials.items() if n in usual or callable(s)}
