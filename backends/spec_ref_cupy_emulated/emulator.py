"""Runs an unchanged CUDA kernel on the CPU, and checks its every access. It needs no CuPy."""

from __future__ import annotations

import ctypes
import math
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spec_ref_cupy_emulated import floating_point, toolchain
from spec_ref_cupy_emulated.device_memory import DeviceMemory

# The limits of every GPU since Turing, but for the last, which is Hopper's.
MAX_GRID = (2**31 - 1, 65535, 65535)
MAX_BLOCK = (1024, 1024, 64)
MAX_THREADS = 1024
DEFAULT_DYNAMIC_SHARED = 48 * 1024
MAX_DYNAMIC_SHARED = 227 * 1024

KERNEL_FLAGS = (
    "-O1",
    "-g1",
    # addr2line misreads the first file name of DWARF 5.
    "-gdwarf-4",
    "-fno-strict-aliasing",
    # A pack must stay one access, as it is on a GPU, and not be read element by element.
    "-fno-tree-sra",
    "-fno-tree-fre",
    "-fno-extern-tls-init",
    "-fno-gnu-unique",
    "-fno-math-errno",
    "-fsanitize=thread,alignment,bounds,signed-integer-overflow,integer-divide-by-zero",
    "--param=tsan-instrument-func-entry-exit=0",
    "-includecuda_shim.h",
)
VALUE, READ_ONLY_POINTER, POINTER = range(3)


class KernelFault(RuntimeError):
    """A launch that a GPU would refuse, or in which it could go wrong."""


class Traffic(NamedTuple):
    """The bytes that a launch moved to and from one allocation."""

    read: int
    written: int
    # The rest are 0 unless the launch is counted.
    used: int
    """As `read` and `written`, but bytes that the lanes of a warp share in a request count once."""
    touched: int
    """The 32-byte sectors of each request of a warp."""
    by_blocks: int
    """The distinct sectors that each block reads, and those that it writes."""
    in_128_bits: int


class Site(NamedTuple):
    """One load or store of global memory, in a counted launch."""

    lines: tuple[str, ...]
    """Where it is written, as ``file:line``, innermost call first."""
    argument: int
    is_store: bool
    lane_bytes: int
    """What the busiest lane of each warp moved, added over the warps."""


class Manner(NamedTuple):
    """How a launch is run."""

    reverse: bool = False
    """Blocks and threads go from last to first."""
    counted: bool = False
    last_blocks: int | None = None
    """Run only so many, at the end of the grid: for tensors too large to emulate whole."""


class _Parameter(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_int), ("kind", ctypes.c_int))


class _Entry(ctypes.Structure):
    _fields_ = (
        ("run", ctypes.c_void_p),
        ("dynamic_shared", ctypes.c_void_p),
        ("parameters", ctypes.POINTER(_Parameter)),
        ("parameter_count", ctypes.c_int),
        ("max_threads", ctypes.c_int),
    )


class _Region(ctypes.Structure):
    _fields_ = (
        ("begin", ctypes.c_ulonglong),
        ("bytes", ctypes.c_ulonglong),
        ("writable", ctypes.c_int),
        ("argument", ctypes.c_int),
        ("traffic", ctypes.c_ulonglong * len(Traffic._fields)),
    )


class _Site(ctypes.Structure):
    _fields_ = (
        ("offset", ctypes.c_ulonglong),
        ("lane_bytes", ctypes.c_ulonglong),
        ("region", ctypes.c_int),
        ("writes", ctypes.c_int),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.POINTER(_Entry)),
        ("arguments", ctypes.c_void_p),
        ("regions", ctypes.POINTER(_Region)),
        ("region_count", ctypes.c_int),
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("reverse", ctypes.c_int),
        ("counted", ctypes.c_int),
        ("first_block", ctypes.c_ulonglong),
        ("sites", ctypes.POINTER(_Site)),
        ("site_count", ctypes.c_int),
        ("fault_offset", ctypes.c_ulonglong),
        ("fault", ctypes.c_char * 512),
    )


@cache
def runtime_library(portable_fibers: bool = False) -> Path:
    units = ("half", "special", "counter", "checker", "scheduler")
    source = "".join(f'#include "{name}.cpp"\n' for name in units)
    flags = ["-O2", "-fno-semantic-interposition"]
    return toolchain.build(source, flags + ["-DEMULATOR_PORTABLE_FIBERS"] * portable_fibers)


def _most_threads(code: str, expression: str) -> str:
    """A kernel's launch bound, with its template's arguments put in."""
    name, _, arguments = expression.removesuffix(">").partition("<")
    head = r"(?:template\s*<([^<>]*)>\s*__global__\s+(?:void\s+)?)?__launch_bounds__"
    found = re.search(rf"{head}\(([^,)]+)[^)]*\)\s*(?:void\s+)?{re.escape(name)}\s*\(", code)
    if found is None:
        return str(MAX_THREADS)
    parameters = re.findall(r"(\w+)\s*(?:,|$)", found[1] or "")
    values = dict(zip(parameters, arguments.split(","), strict=False))
    return re.sub(r"\w+", lambda word: values.get(word[0], word[0]), found[2])


def _exporting(source: str, expression: str) -> str:
    """`source`, followed by the lines that export one of its kernels."""
    code = re.sub(r"//.*", "", source)
    arrays = set(re.findall(r"extern\s+__shared__[^;]*?(\w+)\s*\[\s*\]", code))
    aliases = [f'asm(".globl {a}; .set {a}, emulator_dynamic_shared");' for a in sorted(arrays)]
    export = f"EMULATOR_EXPORT({_most_threads(code, expression)}, {expression})"
    return "\n".join(['#line 1 "kernel.cu"', source, *aliases, export, ""])


class EmulatedKernel:
    """One kernel of a CUDA source. `expression` is its name, with any template arguments."""

    def __init__(
        self, source: str, expression: str, memory: DeviceMemory, portable_fibers: bool = False
    ) -> None:
        runtime = runtime_library(portable_fibers)
        link = (str(runtime), "-Wl,--no-undefined", "-Wl,-Bsymbolic")
        self.expression = expression
        self.dynamic_shared_limit = DEFAULT_DYNAMIC_SHARED
        self.sites: list[Site] = []
        """Of the latest launch."""
        self._memory = memory
        flags, edit = KERNEL_FLAGS + floating_point.compiler_flags(), floating_point.assembly_edit()
        self._library = toolchain.build(_exporting(source, expression), flags, link, edit)
        self._entry = _Entry.in_dll(ctypes.CDLL(str(self._library)), "emulator_entry")
        self._parameters = self._entry.parameters[: self._entry.parameter_count]
        # PyDLL keeps the GIL, which is the lock on the runtime's global state.
        self._run = ctypes.PyDLL(str(runtime)).emulator_launch

    @property
    def parameter_sizes(self) -> list[int]:
        """As the C++ compiler sees them."""
        return [parameter.bytes for parameter in self._parameters]

    def launch(
        self,
        grid: Sequence[int],
        block: Sequence[int],
        arguments: Sequence[np.generic | np.ndarray],
        shared_bytes: int = 0,
        **manner: Any,
    ) -> dict[int, Traffic]:
        """Run with NumPy scalars as arguments, pointers as uint64.

        The keywords are those of `Manner`. Returns the traffic behind each pointer, by position.
        """
        sizes = [argument.nbytes for argument in arguments]
        if sizes != self.parameter_sizes:
            raise self._fault(f"its arguments take {self.parameter_sizes} bytes, but got {sizes}")
        packed = [np.array(argument) for argument in arguments]
        addresses = np.array([argument.ctypes.data for argument in packed], np.uint64)
        return self.launch_packed(
            grid, block, addresses.ctypes.data, shared_bytes, Manner(**manner)
        )

    def launch_packed(
        self,
        grid: Sequence[int],
        block: Sequence[int],
        packed: int,
        shared_bytes: int,
        manner: Manner,
    ) -> dict[int, Traffic]:
        """Run with the address of an array of the arguments' addresses, as the driver does."""
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        self._check_shape(grid, block, shared_bytes)
        regions = self._regions(packed)
        request = _Launch(
            ctypes.pointer(self._entry),
            packed,
            regions,
            len(regions),
            grid,
            block,
            shared_bytes,
            manner.reverse,
            manner.counted,
            0 if manner.last_blocks is None else max(math.prod(grid) - manner.last_blocks, 0),
        )
        if not self._run(ctypes.byref(request)):
            lines = toolchain.source_lines(self._library, request.fault_offset)
            place = f", at {' from '.join(lines)}" if lines else ""
            raise self._fault(request.fault.decode() + place)
        self.sites = [
            Site(
                toolchain.source_lines(self._library, site.offset),
                regions[site.region].argument,
                bool(site.writes),
                site.lane_bytes,
            )
            for site in request.sites[: request.site_count]
        ]
        return {r.argument: Traffic(*r.traffic) for r in regions}

    def _check_shape(self, grid: Sequence[int], block: Sequence[int], shared_bytes: int) -> None:
        for name, shape, limits in (("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)):
            if not all(1 <= length <= limit for length, limit in zip(shape, limits, strict=True)):
                raise self._fault(f"the {name} {shape} is not within (1, 1, 1) to {limits}")
        if math.prod(block) > self._entry.max_threads:
            raise self._fault(f"the block {block} has over {self._entry.max_threads} threads")
        if shared_bytes > self.dynamic_shared_limit:
            raise self._fault(
                f"{shared_bytes} bytes of dynamic shared memory are over its limit of "
                f"{self.dynamic_shared_limit}; see max_dynamic_shared_size_bytes"
            )

    def pointers(self, packed: int) -> dict[int, int]:
        """The pointers among packed arguments, by position."""
        addresses = (ctypes.c_size_t * len(self._parameters)).from_address(packed)
        return {
            position: ctypes.c_size_t.from_address(addresses[position]).value
            for position, parameter in enumerate(self._parameters)
            if parameter.kind != VALUE
        }

    def _regions(self, packed: int) -> Any:
        """The allocations that the arguments point into. A kernel may touch no others."""
        regions: dict[int, _Region] = {}
        for position, pointer in self.pointers(packed).items():
            allocation = self._memory.find(pointer)
            if allocation is not None:
                region = regions.setdefault(allocation.begin, _Region(*allocation, False, position))
                region.writable |= self._parameters[position].kind == POINTER
            elif pointer != 0:
                raise self._fault(f"argument {position}, {pointer:#x}, is not live device memory")
        return (_Region * len(regions))(*regions.values())

    def _fault(self, problem: str) -> KernelFault:
        return KernelFault(f"{self.expression}: {problem}")
