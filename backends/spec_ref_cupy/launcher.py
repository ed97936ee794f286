"""The one place where kernels are compiled and launched."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import cupy
import numpy as np

from spec_ref_cupy import sources
from spec_ref_cupy.memory import full_pack

WARP = sources.constant(sources.PRELUDE, "WARP")
BLOCK = sources.constant(sources.PRELUDE, "BLOCK")
LOADS_IN_FLIGHT = sources.constant(sources.PRELUDE, "LOADS_IN_FLIGHT")
MAX_BLOCKS = 2**31 - 1
OPTIONS = ("--std=c++17",)

FLOATS: list[np.dtype] = [np.dtype(np.float16), np.dtype(np.float32), np.dtype(np.float64)]
EACH_FLOAT = [(dtype,) for dtype in FLOATS]
EACH_FLOAT_AND_WIDTH = [(dtype, width) for dtype in FLOATS for width in (full_pack(dtype), 1)]

TemplateArguments = tuple[Any, ...]


class Grid(NamedTuple):
    """Blocks lie along x alone, as y and z stop at 65,535. A block is `groups` rows of `lanes`."""

    blocks: int
    lanes: int = BLOCK
    groups: int = 1
    shared_bytes: int = 0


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


class Variant:
    """One instantiation of a kernel template. It is compiled when it is first launched."""

    def __init__(self, file: str, kernel: str, arguments: TemplateArguments) -> None:
        self.file, self.kernel, self.arguments = file, kernel, arguments
        spelt = (sources.C_NAMES[a] if isinstance(a, np.dtype) else str(a) for a in arguments)
        self.expression = f"{kernel}<{', '.join(spelt)}>"
        self.launches = 0

    @cached_property
    def parameters(self) -> list[sources.Parameter]:
        return sources.parameters(self.file, self.kernel, self.arguments)

    @cached_property
    def _function(self) -> Any:
        module = cupy.RawModule(
            code=sources.program(self.file), options=OPTIONS, name_expressions=[self.expression]
        )
        return module.get_function(self.expression)

    def __call__(self, grid: Grid, /, **arguments: Any) -> None:
        """Launch on the current stream. Arguments go by their C++ names; a struct is a tuple."""
        if arguments.keys() != {parameter.name for parameter in self.parameters}:
            due = [parameter.name for parameter in self.parameters]
            raise TypeError(f"{self.expression} takes {due}, got {list(arguments)}")
        # CuPy would run an empty grid as one block.
        if not 0 < grid.blocks <= MAX_BLOCKS:
            raise RuntimeError(f"{self.expression} cannot be launched on {grid.blocks} blocks")
        packed = tuple(self._pack(p, arguments[p.name]) for p in self.parameters)
        self._function(
            (grid.blocks,), (grid.lanes, grid.groups), packed, shared_mem=grid.shared_bytes
        )
        self.launches += 1

    def _pack(self, parameter: sources.Parameter, value: Any) -> Any:
        if not parameter.is_pointer:
            try:
                # CuPy passes a one-element NumPy array by value, at its own width.
                return np.array([value], parameter.dtype)
            except OverflowError:
                raise RuntimeError(
                    f"{parameter.name} = {value} is too large for {self.expression}"
                ) from None
        if value is not None and not (
            isinstance(value, cupy.ndarray)
            and (parameter.dtype is None or value.dtype == parameter.dtype)
        ):
            raise TypeError(
                f"{self.expression} needs a device array of {parameter.dtype} as {parameter.name}, "
                f"got {type(value).__name__} of {getattr(value, 'dtype', None)}"
            )
        return value


VARIANTS: list[Variant] = []


def declare(
    file: str, kernel: str, variants: Iterable[TemplateArguments]
) -> dict[TemplateArguments, Variant]:
    """A kernel's variants, by template arguments. Only declared ones can be launched."""
    declared = {arguments: Variant(file, kernel, arguments) for arguments in variants}
    VARIANTS.extend(declared.values())
    return declared


def launch_counts() -> dict[str, int]:
    return {variant.expression: variant.launches for variant in VARIANTS}
