"""The one place where kernels are compiled and launched."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import cupy
import numpy as np

from spec_ref.kernels.floats import BFLOAT16
from spec_ref_cupy import sources
from spec_ref_cupy.memory import full_pack, pack_widths

WARP = sources.constant(sources.PRELUDE, "WARP")
BLOCK = sources.constant(sources.PRELUDE, "BLOCK")
LOADS_IN_FLIGHT = sources.constant(sources.PRELUDE, "LOADS_IN_FLIGHT")
MAX_BLOCKS = 2**31 - 1
PLUMBING = ("strided.cu", "sums.cu")
# How the files of the core's operators begin. All others serve the layer families.
CORE = ("crop_mirror_normalize", "instance_norm", "observer", "quantization", "resample")
DIVISOR = sources.struct_dtype(sources.PRELUDE, "Divisor")
OPTIONS = ("--std=c++17",)

FLOATS: list[np.dtype] = [*map(np.dtype, ("float16", "float32", "float64")), BFLOAT16]
EACH_FLOAT = [(dtype,) for dtype in FLOATS]
EACH_FLOAT_AND_WIDTH = [(dtype, width) for dtype in FLOATS for width in pack_widths(dtype)]
FULL_PACKS = [(dtype, full_pack(dtype)) for dtype in FLOATS]
EACH_FLOAT_WHOLE_OR_SINGLY = [*FULL_PACKS, *((dtype, 1) for dtype in FLOATS)]

TemplateArguments = tuple[Any, ...]


class Grid(NamedTuple):
    """Blocks lie along x alone, as y and z stop at 65,535. A block is `groups` rows of `lanes`."""

    blocks: int
    lanes: int = BLOCK
    groups: int = 1
    shared_bytes: int = 0


class Access(NamedTuple):
    """How a kernel uses memory, for the gate."""

    streams: tuple[str, ...] = ("x", "y", "dx", "dy", "images", "output")
    """The pointers to whole tensors."""
    gathers: tuple[str, ...] = ()
    """Those of them that it reads at scattered places, and so by single elements."""
    loads_packs: bool = True
    """Whether a variant for full packs has only 128-bit `load`s, and at least one."""
    stores_packs: bool = True


STREAMING = Access()
GATHERING = Access(gathers=("x",), loads_packs=False)
REDUCING = Access(stores_packs=False)


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def thread_each(count: int) -> Grid:
    return Grid(ceil_div(count, BLOCK))


def group_each(count: int, lanes: int) -> Grid:
    """Groups as ``reduce`` needs them: parts of a warp side by side, or else one to a block."""
    if lanes > WARP:
        return Grid(count, ceil_div(lanes, WARP) * WARP)
    lanes = power_of_two(lanes)
    threads = min(BLOCK, ceil_div(count * lanes, WARP) * WARP)
    return Grid(ceil_div(count * lanes, threads), lanes, threads // lanes)


def _with_divisors(value: Any, dtype: Any) -> Any:
    """`value`, with each number that the kernel takes as a ``Divisor`` made into one."""
    if dtype == DIVISOR:
        # Rounded up, the multiplier gives the exact quotient of any number below 2^63.
        shift = (value - 1).bit_length()
        return value, ceil_div(2 ** (63 + shift), value), shift
    if dtype.base == DIVISOR:
        return [_with_divisors(item, DIVISOR) for item in value]
    if dtype.names:
        return tuple(_with_divisors(v, dtype[n]) for v, n in zip(value, dtype.names, strict=True))
    return value


def packed(value: Any, dtype: Any) -> np.generic:
    """CuPy passes a NumPy scalar at its own width. A struct's fields would cost it microseconds."""
    array = np.array([value], dtype)
    return (array.view(f"V{array.itemsize}") if array.dtype.names else array)[0]


class Variant:
    """One instantiation of a kernel template. It is compiled when it is first launched."""

    def __init__(
        self, file: str, kernel: str, arguments: TemplateArguments, access: Access
    ) -> None:
        self.file, self.kernel, self.arguments, self.access = file, kernel, arguments, access
        spelt = (sources.C_NAMES[a] if isinstance(a, np.dtype) else str(a) for a in arguments)
        self.expression = f"{kernel}<{', '.join(spelt)}>"
        self.launches = 0

    @cached_property
    def parameters(self) -> list[sources.Parameter]:
        return sources.parameters(self.file, self.kernel, self.arguments)

    @cached_property
    def function(self) -> Any:
        module = cupy.RawModule(
            code=sources.program(self.file), options=OPTIONS, name_expressions=[self.expression]
        )
        return module.get_function(self.expression)

    def on(self, grid: Grid, /, **values: Any) -> Launch:
        """`values` are the arguments that are not pointers, by C++ name. A struct is a tuple."""
        return Launch(self, grid, values)


class Launch:
    """All of a launch but its pointers. Making one needs no device, and a warm call little time."""

    def __init__(self, variant: Variant, grid: Grid, values: dict[str, Any]) -> None:
        self.variant, self.grid, self.values = variant, grid, values
        # CuPy would run an empty grid as one block.
        if not 0 < grid.blocks <= MAX_BLOCKS:
            raise RuntimeError(f"{variant.expression} cannot be launched on {grid.blocks} blocks")
        self._pointers = [p for p in variant.parameters if p.is_pointer]
        rest = variant.parameters[len(self._pointers) :]
        self._require_names(rest, values)
        self._packed = tuple(self._pack(parameter, values[parameter.name]) for parameter in rest)
        self._shape = (grid.blocks,), (grid.lanes, grid.groups)
        self._in_order: Any = None

    def __call__(self, last: np.generic | None = None, /, **pointers: Any) -> None:
        """Launch on the current device and stream.

        Args:
            last: from `packed`. It replaces the last argument, if that changes with each call.
        """
        if self._in_order is None:
            self._check_first_call(pointers)
        variant, (blocks, threads) = self.variant, self._shape
        arguments = self._in_order(pointers) + self._packed
        if last is not None:
            arguments = (*arguments[:-1], last)
        variant.function(blocks, threads, arguments, shared_mem=self.grid.shared_bytes)
        variant.launches += 1

    def _require_names(self, parameters: list[sources.Parameter], given: dict[str, Any]) -> None:
        if given.keys() != {parameter.name for parameter in parameters}:
            due = [parameter.name for parameter in parameters]
            raise TypeError(f"{self.variant.expression} takes {due}, got {list(given)}")

    def _pack(self, parameter: sources.Parameter, value: Any) -> np.generic:
        try:
            with np.errstate(over="ignore"):
                return packed(_with_divisors(value, parameter.dtype), parameter.dtype)
        except OverflowError:
            raise RuntimeError(
                f"{parameter.name} = {value} is too large for {self.variant.expression}"
            ) from None

    def _check_first_call(self, pointers: dict[str, Any]) -> None:
        self._require_names(self._pointers, pointers)
        for parameter in self._pointers:
            value = pointers[parameter.name]
            is_array = isinstance(value, cupy.ndarray)
            if not (value is None or (is_array and parameter.takes(value.dtype))):
                raise TypeError(
                    f"{self.variant.expression} needs a device array of {parameter.dtype} as "
                    f"{parameter.name}, got {value.dtype if is_array else type(value).__name__}"
                )
        names = [parameter.name for parameter in self._pointers]
        self._in_order = itemgetter(*names) if names[1:] else lambda given: (given[names[0]],)


VARIANTS: list[Variant] = []


def declare(
    file: str, kernel: str, variants: Iterable[TemplateArguments], access: Access = STREAMING
) -> dict[TemplateArguments, Variant]:
    """A kernel's variants, by template arguments. Only declared ones can be launched."""
    declared = {arguments: Variant(file, kernel, arguments, access) for arguments in variants}
    VARIANTS.extend(declared.values())
    return declared


def launch_counts() -> dict[str, int]:
    """Of the operators' kernels. The suite does not set out to reach all of the plumbing."""
    return {v.expression: v.launches for v in VARIANTS if v.file not in PLUMBING}


def family_variants() -> list[str]:
    return [v.expression for v in VARIANTS if not v.file.startswith((*CORE, *PLUMBING))]
