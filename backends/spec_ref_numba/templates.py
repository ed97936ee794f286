"""Kernels that are compiled for the types that a caller names: ``kernel[dtype](...)``.

Numba then need not find the arguments' types, which takes longer than a small kernel. An array of
any shape or strides arrives as a pointer to its first element, and None as a null pointer. The
kernel's annotations give each argument's type: `First` to `Fourth` stand for those in the brackets.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, intrinsic, models, register_model, unbox
from numba.np.numpy_support import from_dtype

from spec_ref_numba import compiling, half, launch, loops, simd, streaming
from spec_ref_numba.compiling import Kernel
from spec_ref_numba.loops import INT64, Formula

First: TypeAlias = Any
Second: TypeAlias = Any
Third: TypeAlias = Any
Fourth: TypeAlias = Any
Working: TypeAlias = Any
"""An array of the `working` dtype of the first."""
Doubles: TypeAlias = Any
Integers: TypeAlias = Any
"""An array of int64."""
Bytes: TypeAlias = Any
Work: TypeAlias = Any
"""What `launch.claim` takes."""

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
FLOATS = frozenset({FLOAT32, FLOAT64, *half.FORMATS})
BOOL, BYTE, INTEGER = np.dtype(np.bool_), np.dtype(np.uint8), np.dtype(np.int64)
# Numba's record of an array: four words, the address, and a shape and strides of up to 64 axes.
ADDRESS_WORD, RECORD_WORDS = 4, 5 + 2 * 64


def working(dtype: np.dtype) -> np.dtype:
    return FLOAT64 if dtype.itemsize == 8 else FLOAT32


class Memory(types.CPointer):  # type: ignore[misc]
    """A pointer that Python passes as an array."""


class _FormulaType(types.Dummy):  # type: ignore[misc]
    """It has only a name, since Numba's cache holds and compares the types."""


register_model(Memory)(models.PointerModel)
register_model(_FormulaType)(models.OpaqueModel)
_formulas: dict[str, Formula] = {}


def _unbox_memory(kind: Memory, array: Any, unboxing: Any) -> Any:
    builder = unboxing.builder
    record = cgutils.alloca_once(builder, INT64, RECORD_WORDS)
    address = builder.gep(record, [INT64(ADDRESS_WORD)])
    builder.store(INT64(0), address)
    # It leaves the record alone if the object is not an array.
    untyped = builder.bitcast(record, cgutils.voidptr_t)
    simd.called(builder, "numba_adapt_ndarray", simd.INT32, array, untyped)
    due = unboxing.context.get_value_type(kind)
    return NativeValue(builder.inttoptr(builder.load(address), due))


unbox(Memory)(_unbox_memory)
unbox(_FormulaType)(lambda kind, value, unboxing: NativeValue(unboxing.context.get_dummy_value()))


def _type_of(item: Any) -> Any:
    if isinstance(item, tuple):
        return types.Tuple([_type_of(each) for each in item])
    if isinstance(item, Formula):
        _formulas[item.name] = item
        return _FormulaType(item.name)
    if isinstance(item, np.dtype):
        stored = half.FORMATS[item].bits if item in half.FORMATS else BYTE if item == BOOL else item
        return Memory(from_dtype(stored))
    return {int: types.int64, float: types.float64, bool: types.boolean}[item]


def _name_of(item: Any) -> str:
    if isinstance(item, tuple):
        return "_".join(map(_name_of, item))
    return str(item.name if isinstance(item, (np.dtype, Formula)) else item.__name__)


def _signature(function: Kernel, key: tuple[Any, ...]) -> tuple[Any, ...]:
    named = dict(zip(("First", "Second", "Third", "Fourth"), key, strict=False))
    named |= {"Doubles": FLOAT64, "Integers": INTEGER, "Bytes": BYTE}
    named |= {"int": int, "float": float, "bool": bool}
    if key and isinstance(key[0], np.dtype):
        named["Working"] = working(key[0])
    kinds = {name: _type_of(item) for name, item in named.items()} | {"Work": types.int64[::1]}
    return tuple(kinds[p.annotation] for p in inspect.signature(function).parameters.values())


class Variant:
    """A kernel, compiled for one set of types. `call` runs it on this thread alone."""

    def __init__(self, function: Any, key: tuple[Any, ...]) -> None:
        # Under a name of its own it has cache files of its own. Processes that add different
        # variants to one file at the same time can mix them up.
        self.__name__, self.__module__ = f"{function.__name__}.{_name_of(key)}", function.__module__
        renamed = FunctionType(function.__code__, function.__globals__)
        renamed.__qualname__ = self.__name__
        formulas = [item.function for item in key if isinstance(item, Formula)]
        compiled: Any = compiling.kernel(renamed, *formulas)
        self.call: Callable[..., Any] = compiled.compile(_signature(function, key))
        self.stats, self._compiled = compiled.stats, compiled

    def __call__(self, *arguments: Any) -> None:
        self.call(*arguments)

    def run(self, items: int, moved_bytes: int, *arguments: Any) -> None:
        """As `launch.run`."""
        launch.run(self.call, items, moved_bytes, (), arguments)

    def stream(
        self, items: int, moved_bytes: int, output: np.ndarray, row: int, *arguments: Any
    ) -> None:
        """As `streaming.run`."""
        if output.nbytes < streaming.STREAMED_BYTES:
            launch.run(self.call, items, moved_bytes, (), (*arguments, False))
        else:
            streaming.run(self, items, moved_bytes, (), arguments, output, row)


class template(dict[Any, Variant]):
    """A decorator. Each variant is compiled, or read from the cache, when it is first named."""

    def __init__(self, function: Kernel) -> None:
        self._function = function
        self.__module__ = function.__module__

    def __missing__(self, key: Any) -> Variant:
        variant = Variant(self._function, key if isinstance(key, tuple) else (key,))
        return self.setdefault(key, variant)


def _evaluate(typing: Any, formula: Any, length: Any, outputs: Any, inputs: Any) -> Any:
    """The loop around a formula that is among a kernel's types."""
    return loops.typed_loop(_formulas[formula.name], (formula, length, outputs, inputs))


def _stack_space(typing: Any, like: Any, count: Any) -> Any:
    """Room for a constant `count` of what `like` points to, until the kernel ends."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def build(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            space = builder.alloca(values[0].type.pointee, count.literal_value)
        space.align = 64
        return space

    return like(like, count), build


evaluate: Any = intrinsic(_evaluate)
stack_space: Any = intrinsic(prefer_literal=True)(_stack_space)
