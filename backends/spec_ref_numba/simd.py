"""Vectors of eight floats for kernels, as LLVM's own vector types, which it fits to any CPU.

Kernels reach memory through pointers, which have no bounds checks and no reference counts. A
pointer to 16-bit integers stands for one of `half.FORMATS`. Arithmetic on float32 and float64
together is in float64.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, overload, register_model
from numba.np.numpy_support import from_dtype

from spec_ref_numba import half
from spec_ref_numba.compiling import part

LANES = 8
# The float32 values in a line of the cache.
LINE_VALUES = 16
INT8, INT32 = ir.IntType(8), ir.IntType(32)
FLOAT, DOUBLE = ir.FloatType(), ir.DoubleType()


class Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.element).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


class Pointer(NamedTuple):
    """What an instruction is given for a pointer. LLVM's types do not tell the formats apart."""

    value: Any
    format: half.Format | None


_FORMAT_OF_BITS = {from_dtype(format.bits): format for format in half.FORMATS.values()}


def operand(value: Any, kind: Any) -> Any:
    is_pointer = isinstance(kind, types.CPointer)
    return Pointer(value, _FORMAT_OF_BITS.get(kind.dtype)) if is_pointer else value


def instruction(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Makes ``emit(builder, *values)`` callable in kernels. `result` maps the types."""

    def define(emit: Callable[..., Any]) -> Any:
        def typed(*given: Any) -> Any:
            taken = [types.int64 if isinstance(t, types.Integer) else t for t in given]
            returned = result(*taken)

            def build(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
                value = emit(builder, *map(operand, values, taken))
                if returned is types.void:
                    return context.get_dummy_value()
                return resized(builder, value, context.get_value_type(returned))

            return returned(*taken), build

        # Numba reads the number of arguments from the function's signature.
        by_count = {
            0: lambda typing: typed(),
            1: lambda typing, a: typed(a),
            2: lambda typing, a, b: typed(a, b),
            3: lambda typing, a, b, c: typed(a, b, c),
            4: lambda typing, a, b, c, d: typed(a, b, c, d),
        }
        return intrinsic(by_count[emit.__code__.co_argcount - 1])

    return define


def _working(pointer: Any) -> Any:
    return types.float64 if pointer.dtype == types.float64 else types.float32


def _loaded(pointer: Any, *rest: Any) -> Vector:
    return Vector(_working(pointer))


def _widest(*vectors: Vector) -> Vector:
    return Vector(max(vector.element for vector in vectors))


def _first(first: Any, *rest: Any) -> Any:
    return first


def _nothing(*given: Any) -> Any:
    return types.void


def resized(builder: ir.IRBuilder, value: Any, due: Any) -> Any:
    """Floats, or vectors of them, at another width."""
    if value.type == due:
        return value
    return (builder.fpext if getattr(due, "element", due) == DOUBLE else builder.fptrunc)(
        value, due
    )


def _of(element: Any, count: int = LANES) -> ir.VectorType:
    return ir.VectorType(element, count)


def called(builder: ir.IRBuilder, name: str, returned: Any, *values: Any) -> Any:
    signature = ir.FunctionType(returned, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)


def suffix(vector: ir.VectorType) -> str:
    return f"v{vector.count}{vector.element.intrinsic_name}"


def shuffled(builder: ir.IRBuilder, vector: Any, lanes: Sequence[int]) -> Any:
    order = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
    return builder.shuffle_vector(vector, vector, order)


def repeated(builder: ir.IRBuilder, value: Any, count: int = LANES) -> Any:
    one = builder.insert_element(_of(value.type)(ir.Undefined), value, INT32(0))
    return shuffled(builder, one, [0] * count)


def first_lanes(builder: ir.IRBuilder, count: Any) -> Any:
    limit = repeated(builder, builder.trunc(count, INT32))
    return builder.icmp_signed("<", _of(INT32)(list(range(LANES))), limit)


def address(builder: ir.IRBuilder, pointer: Pointer, at: Any, count: int = LANES) -> Any:
    vector = ir.VectorType(pointer.value.type.pointee, count)
    return builder.bitcast(builder.gep(pointer.value, [at]), vector.as_pointer())


def from_memory(builder: ir.IRBuilder, raw: Any, pointer: Pointer) -> Any:
    if raw.type.element == INT8:
        return builder.uitofp(raw, _of(FLOAT, raw.type.count))
    return pointer.format.widened(builder, raw) if pointer.format else raw


def for_memory(builder: ir.IRBuilder, vector: Any, pointer: Pointer) -> Any:
    count = vector.type.count
    if pointer.format is None:
        return resized(builder, vector, _of(pointer.value.type.pointee, count))
    # No CPU of note narrows float64 to float16 in one step. The fence keeps LLVM from trying.
    single = resized(builder, vector, _of(FLOAT, count))
    if single is not vector:
        single = called(builder, f"llvm.arithmetic.fence.v{count}f32", single.type, single)
    return pointer.format.narrowed(builder, single)


# Memory


@intrinsic
def pointer(typing: Any, array: Any) -> Any:
    """To a C-contiguous array's first element."""

    def build(context: Any, builder: ir.IRBuilder, signature: Any, args: Any) -> Any:
        return context.make_array(array)(context, builder, args[0]).data

    return types.CPointer(array.dtype)(array), build


@instruction(_nothing)
def keep_alive(builder: ir.IRBuilder, array: Any) -> None:
    """Numba frees an array after its last use, and does not count a pointer as one."""


@instruction(_first)
def moved(builder: ir.IRBuilder, pointer: Pointer, by: Any) -> Any:
    return builder.gep(pointer.value, [by])


@instruction(_loaded)
def load(builder: ir.IRBuilder, pointer: Pointer, at: Any) -> Any:
    return from_memory(builder, builder.load(address(builder, pointer, at), align=1), pointer)


def masked_load(builder: ir.IRBuilder, place: Any, count: Any) -> Any:
    vector, mask = place.type.pointee, first_lanes(builder, count)
    name = f"llvm.masked.load.{suffix(vector)}.p0"
    return called(builder, name, vector, place, INT32(1), mask, vector(None))


def masked_store(builder: ir.IRBuilder, raw: Any, place: Any, count: Any) -> None:
    name = f"llvm.masked.store.{suffix(raw.type)}.p0"
    called(builder, name, ir.VoidType(), raw, place, INT32(1), first_lanes(builder, count))


def streamed_store(builder: ir.IRBuilder, raw: Any, place: Any) -> None:
    hint = builder.module.add_metadata([INT32(1)])
    builder.store(raw, place, align=16).set_metadata("nontemporal", hint)
    # Or LLVM would merge this store with the plain one in the other branch of `write`.
    builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)


@instruction(_loaded)
def load_first(builder: ir.IRBuilder, pointer: Pointer, at: Any, count: Any) -> Any:
    """Only `count` elements are read. The other lanes are 0."""
    return from_memory(builder, masked_load(builder, address(builder, pointer, at), count), pointer)


@instruction(_loaded)
def gathered(builder: ir.IRBuilder, pointer: Pointer, places: Any, at: Any) -> Any:
    """The elements that eight integers name. On many CPUs single loads beat a gather."""
    raw = _of(pointer.value.type.pointee)(ir.Undefined)
    for k in range(LANES):
        place = builder.load(builder.gep(places.value, [builder.add(at, at.type(k))]))
        raw = builder.insert_element(
            raw, builder.load(builder.gep(pointer.value, [place])), INT32(k)
        )
    return from_memory(builder, raw, pointer)


@instruction(lambda pointer, at: types.float64)
def number_at(builder: ir.IRBuilder, pointer: Pointer, at: Any) -> Any:
    raw = builder.load(builder.gep(pointer.value, [at]))
    if pointer.format is None:
        return raw
    return builder.extract_element(from_memory(builder, repeated(builder, raw), pointer), INT32(0))


@instruction(_nothing)
def store_number(builder: ir.IRBuilder, pointer: Pointer, at: Any, value: Any) -> None:
    raw = for_memory(builder, repeated(builder, value), pointer)
    builder.store(builder.extract_element(raw, INT32(0)), builder.gep(pointer.value, [at]))


@instruction(_nothing)
def store(builder: ir.IRBuilder, pointer: Pointer, at: Any, vector: Any) -> None:
    builder.store(for_memory(builder, vector, pointer), address(builder, pointer, at), align=1)


@instruction(_nothing)
def _stream(builder: ir.IRBuilder, pointer: Pointer, at: Any, vector: Any) -> None:
    streamed_store(builder, for_memory(builder, vector, pointer), address(builder, pointer, at))


@part
def write(pointer: Any, at: int, vector: Any, streams: bool) -> None:
    """If `streams`, past the cache, which saves reading the line first; see `streaming`.

    The atomic addition in the kernel's next claim makes such stores visible to other threads.
    """
    if streams:
        _stream(pointer, at, vector)
    else:
        store(pointer, at, vector)


@instruction(_nothing)
def store_first(builder: ir.IRBuilder, pointer: Pointer, at: Any, vector: Any, count: Any) -> None:
    raw, place = for_memory(builder, vector, pointer), address(builder, pointer, at)
    masked_store(builder, raw, place, count)


@part
def put(row: Any, at: int, vector: Any, width: int, streams: bool) -> None:
    """`write`, but not past the end of a row."""
    if at + LANES <= width:
        write(row, at, vector, streams)
    else:
        store_first(row, at, vector, width - at)


@part
def take(row: Any, at: int, width: int) -> Any:
    """`load`, but not past the end of a row."""
    return load(row, at) if at + LANES <= width else load_first(row, at, width - at)


def emit_prefetch(builder: ir.IRBuilder, pointer: Pointer, at: Any) -> None:
    place = builder.bitcast(builder.gep(pointer.value, [at]), INT8.as_pointer())
    called(builder, "llvm.prefetch.p0", ir.VoidType(), place, INT32(0), INT32(3), INT32(1))


prefetch = instruction(_nothing)(emit_prefetch)
"""A hint, which is harmless at any address."""


# Arithmetic


@instruction(lambda pointer: _working(pointer))
def working_zero(builder: ir.IRBuilder, pointer: Pointer) -> Any:
    """0 in the type that the pointer's elements are computed in."""
    return FLOAT(0)


@part
def working_space(pointer: Any, count: int) -> Any:
    """An array of zeros of that type."""
    return np.full(count, working_zero(pointer))


@instruction(lambda value, like: like)
def rounded(builder: ir.IRBuilder, value: Any, like: Any) -> Any:
    return value


@instruction(lambda value, like: Vector(like))
def splat(builder: ir.IRBuilder, value: Any, like: Any) -> Any:
    """`value` in every lane, in the type of the number `like`."""
    return repeated(builder, resized(builder, value, like.type))


def _alike(builder: ir.IRBuilder, *vectors: Any) -> list[Any]:
    widest = _of(DOUBLE if any(v.type.element == DOUBLE for v in vectors) else FLOAT)
    return [resized(builder, vector, widest) for vector in vectors]


def _define(operation: Any, name: str) -> None:
    emitted = instruction(_widest)(
        lambda builder, a, b: getattr(builder, name)(*_alike(builder, a, b))
    )

    @overload(operation, jit_options={"forceinline": True})
    def on_vectors(a: Any, b: Any) -> Any:
        def call(a: Any, b: Any) -> Any:
            return emitted(a, b)

        return call if isinstance(a, Vector) and isinstance(b, Vector) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")


@instruction(_widest)
def multiply_add(builder: ir.IRBuilder, a: Any, b: Any, c: Any) -> Any:
    a, b, c = _alike(builder, a, b, c)
    return called(builder, f"llvm.fmuladd.{suffix(a.type)}", a.type, a, b, c)


@instruction(_first)
def larger(builder: ir.IRBuilder, a: Any, b: Any) -> Any:
    """`b` if either is NaN, as in `smaller`."""
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


@instruction(_first)
def smaller(builder: ir.IRBuilder, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), a, b)


@instruction(_first)
def nearest_whole(builder: ir.IRBuilder, vector: Any) -> Any:
    """Ties go to even."""
    return called(builder, f"llvm.rint.{suffix(vector.type)}", vector.type, vector)


@instruction(_first)
def square_root(builder: ir.IRBuilder, vector: Any) -> Any:
    return called(builder, f"llvm.sqrt.{suffix(vector.type)}", vector.type, vector)


@instruction(_first)
def zeroed_like(builder: ir.IRBuilder, vector: Any, model: Any) -> Any:
    """`vector`, with 0 in each lane where `model` has 0."""
    return builder.select(builder.fcmp_ordered("==", model, model.type(None)), model, vector)


@instruction(_first)
def finite_or_zero(builder: ir.IRBuilder, vector: Any) -> Any:
    zero = vector.type(None)
    is_finite = builder.fcmp_ordered("==", builder.fsub(vector, vector), zero)
    return builder.select(is_finite, vector, zero)


@instruction(_first)
def noting_nan(builder: ir.IRBuilder, noted: Any, a: Any, b: Any) -> Any:
    """`noted`, with NaN in each lane where `a` or `b` has one."""
    words = _of(ir.IntType(64 if noted.type.element == DOUBLE else 32))
    ones = builder.sext(builder.fcmp_unordered("uno", a, b), words)
    return builder.bitcast(builder.or_(builder.bitcast(noted, words), ones), noted.type)


@instruction(lambda vector: types.float64)
def total(builder: ir.IRBuilder, vector: Any) -> Any:
    for count in (4, 2, 1):
        halves = (shuffled(builder, vector, range(start, start + count)) for start in (0, count))
        vector = builder.fadd(*halves)
    return builder.extract_element(vector, INT32(0))


# Lanes


@instruction(_first)
def keep_first(builder: ir.IRBuilder, vector: Any, count: Any) -> Any:
    return builder.select(first_lanes(builder, count), vector, vector.type(None))


@instruction(lambda vector, lane: types.float64)
def lane(builder: ir.IRBuilder, vector: Any, lane: Any) -> Any:
    return builder.extract_element(vector, lane)


@instruction(lambda vector: vector.element)
def element(builder: ir.IRBuilder, vector: Any) -> Any:
    return builder.extract_element(vector, INT32(0))


@instruction(_first)
def backwards(builder: ir.IRBuilder, vector: Any) -> Any:
    return shuffled(builder, vector, range(LANES)[::-1])


@instruction(_first)
def picked(builder: ir.IRBuilder, vector: Any, lanes: Any, at: Any) -> Any:
    """The lanes of `vector` that eight int32 name, and 0 for each that is negative."""
    chosen = builder.load(address(builder, lanes, at), align=1)
    within = builder.and_(chosen, _of(INT32)([LANES - 1] * LANES))
    result = vector.type(ir.Undefined)
    for place in map(INT32, range(LANES)):
        element = builder.extract_element(vector, builder.extract_element(within, place))
        result = builder.insert_element(result, element, place)
    unused = builder.icmp_signed("<", chosen, _of(INT32)(None))
    return builder.select(unused, vector.type(None), result)


def bytes_at(places: Sequence[int]) -> Any:
    """An instruction that loads the bytes at these eight offsets, from whole groups of eight."""

    def emit(builder: ir.IRBuilder, pointer: Pointer, at: Any) -> Any:
        span = -(-(max(places) + 1) // LANES) * LANES
        raw = builder.load(address(builder, pointer, at, span), align=1)
        return from_memory(builder, shuffled(builder, raw, places), pointer)

    return instruction(_loaded)(emit)


def unaligned(number_type: Any) -> Any:
    """An instruction that loads one number from any offset among bytes."""
    due = cpu_target.target_context.get_value_type(number_type)

    def emit(builder: ir.IRBuilder, pointer: Pointer, at: Any) -> Any:
        return builder.load(
            builder.bitcast(builder.gep(pointer.value, [at]), due.as_pointer()), align=1
        )

    return instruction(lambda pointer, at: number_type)(emit)
