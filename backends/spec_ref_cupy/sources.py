"""The CUDA files, and the declarations in them.

CuPy packs a launch's arguments without looking at the kernel, so a wrong type is silent. Reading
the types from the C++ itself leaves no second copy to drift.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from spec_ref.kernels.floats import BFLOAT16

DIRECTORY = Path(__file__).parent / "cuda"
PRELUDE = "prelude.cuh"
INCLUDE = re.compile(r'^#include "(.+)"$', re.MULTILINE)

C_TYPES: dict[str, np.dtype] = {
    name: np.dtype(dtype)
    for name, dtype in {
        "__half": np.float16,
        "__nv_bfloat16": BFLOAT16,
        "float": np.float32,
        "double": np.float64,
        "signed char": np.int8,
        "int": np.int32,
        "long long": np.int64,
        "unsigned char": np.uint8,
        "unsigned short": np.uint16,
        "unsigned": np.uint32,
        "unsigned long long": np.uint64,
    }.items()
}
C_NAMES = {dtype: name for name, dtype in C_TYPES.items()}


def _text(file: str) -> str:
    return (DIRECTORY / file).read_text(encoding="utf-8")


@cache
def program(file: str) -> str:
    """A file behind the prelude and its headers: CuPy's disk cache does not see included files."""
    text = _text(file)
    headers = INCLUDE.findall(text)
    parts = [*((name, _text(name)) for name in (PRELUDE, *headers)), (file, INCLUDE.sub("", text))]
    return "".join(f'#line 1 "{name}"\n{text}\n' for name, text in parts)


@cache
def _code(file: str) -> str:
    return " ".join(re.sub(r"//.*", "", program(file)).split())


def _find(file: str, pattern: str, what: str) -> re.Match[str]:
    match = re.search(pattern, _code(file))
    if match is None:
        raise LookupError(f"{file} does not declare {what}")
    return match


@cache
def constant(file: str, name: str) -> int:
    return int(_find(file, rf"constexpr int {name} = (\d+);", name)[1])


@cache
def enum(file: str, name: str) -> Any:
    """An enum whose members count from 0, as an ``IntEnum``. A kernel takes one as an ``int``."""
    members = re.findall(r"\w+", _find(file, rf"enum {name} {{([^}}]*)}}", f"enum {name}")[1])
    make: Any = IntEnum
    return make(name, members, start=0)


@cache
def struct_dtype(file: str, name: str) -> np.dtype:
    """The layout of a plain struct of numbers, divisors and arrays of numbers."""
    fields = []
    body = _find(file, rf"struct {name} {{([^}}]*)}}", f"struct {name}")[1]
    types = "|".join([*sorted(C_TYPES, key=len, reverse=True), "Divisor"])
    for c_type, declarators in re.findall(rf"\b({types}) ([^;]+);", body):
        dtype = C_TYPES[c_type] if c_type in C_TYPES else struct_dtype(file, c_type)
        for field, length in re.findall(r"(\w+)(?:\[(\w+)\])?", declarators):
            shape = (int(length) if length.isdigit() else constant(file, length),) if length else ()
            fields.append((field, dtype, shape))
    return np.dtype(fields, align=True)


@dataclass(frozen=True)
class Parameter:
    name: str
    is_pointer: bool
    dtype: np.dtype | None
    """Of the value, or of what is pointed to. None for a pointer to structs, or to void."""

    def takes(self, dtype: np.dtype) -> bool:
        return self.dtype is None or self.dtype == dtype


def parameters(file: str, kernel: str, arguments: tuple[np.dtype | int, ...]) -> list[Parameter]:
    """The parameters of a kernel template, given its template arguments."""
    pattern = (
        rf"template <([^<>]*)> __global__ void __launch_bounds__\([^()]+\) {kernel}\(([^()]*)\)"
    )
    template, declarations = _find(file, pattern, f"the kernel {kernel}").groups()
    types = dict(C_TYPES)
    for declaration, argument in zip(template.split(","), arguments, strict=True):
        if isinstance(argument, np.dtype):
            types[declaration.split()[-1]] = argument

    found = []
    for declaration in declarations.split(","):
        bare = declaration.replace(" __restrict__", "").strip().removeprefix("const ")
        c_type, _, name = bare.rpartition(" ")
        if c_type.endswith("*"):
            found.append(Parameter(name, True, types.get(c_type[:-1])))
        else:
            dtype = types[c_type] if c_type in types else struct_dtype(file, c_type)
            found.append(Parameter(name, False, dtype))
    return found
