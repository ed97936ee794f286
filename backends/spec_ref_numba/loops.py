"""Vector loops around a formula on `Lanes`. A kernel calls ``loop(length, outputs, inputs)``.

Both are tuples. An input reaches the formula in the working type, which is float64 if the first
input is so, and otherwise float32. It is one of:

- a pointer to a row;
- ``(pointer, pitch)``, for several rows, in which case `length` is ``(rows, length)``;
- ``(pointer, repeats)``, a row or, if the truth value holds, one element for the whole row;
- a float, for the whole row;
- an integer, which counts up along the row, and stays a 64-bit integer;
- ``(pointer,)``, for rows like the first input's, which are only fetched into the cache meanwhile.

An output is a pointer, or ``(pointer, streams)`` as in `simd.write`. It may be an input too. The
formula gives a value for each output, and then the terms of the totals that the loop returns.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from spec_ref_numba import simd
from spec_ref_numba.lanes import Lanes, at_least, where
from spec_ref_numba.simd import DOUBLE, FLOAT, INT8, INT32, LANES, Pointer

INT64 = ir.IntType(64)
# A running sum drifts, so each lane adds only this many terms before a wider sum takes over.
RUN = 32


@dataclass(frozen=True, eq=False)
class Formula:
    name: str
    function: Callable[..., Any]
    totals: int = 0
    largest: bool = False
    """A total is the largest term that is not NaN, and not the sum."""
    wide: bool = False
    """It works in float64, whatever its inputs are."""
    light: bool = False
    """It needs so few registers that it can take twice as many lanes at once."""
    cost: int = 1
    """About how many times as long as a copy it takes, which decides when threads are worth it."""


class _Operand(NamedTuple):
    value: Any
    """A `Pointer`, or a number."""
    pitch: Any = None
    flag: Any = None
    """That it repeats, or that it streams."""
    is_ahead: bool = False


def _operands(builder: ir.IRBuilder, values: Any, kinds: Any) -> Iterator[_Operand]:
    for value, kind in zip(cgutils.unpack_tuple(builder, values), kinds, strict=True):
        if not isinstance(kind, types.BaseTuple):
            yield _Operand(simd.operand(value, kind))
            continue
        pointer, *details = map(simd.operand, cgutils.unpack_tuple(builder, value), kind)
        if not details:
            yield _Operand(pointer, is_ahead=True)
        elif isinstance(kind[1], types.Boolean):
            yield _Operand(pointer, flag=details[0])
        else:
            yield _Operand(pointer, pitch=details[0])


class _Loop:
    """Wide vectors, then vectors of eight, and a last one that overlaps those before it.

    The last is computed first and stored last, so that the overlap is harmless in place.
    """

    def __init__(
        self,
        builder: ir.IRBuilder,
        formula: Formula,
        length: Any,
        outputs: Sequence[_Operand],
        inputs: Sequence[_Operand],
    ) -> None:
        self.builder, self.formula, self.length, self.outputs = builder, formula, length, outputs
        is_double = formula.wide or inputs[0].value.value.type.pointee == DOUBLE
        self.element = DOUBLE if is_double else FLOAT
        self.width = LANES * (1 if is_double else 2) * (2 if formula.light else 1)
        self.ahead = [each.value for each in inputs if each.is_ahead]
        self.inputs = [self._spread(i) if i.flag else i for i in inputs if not i.is_ahead]
        self.is_short = builder.icmp_signed("<", length, INT64(LANES))
        self.last = builder.select(self.is_short, INT64(0), builder.sub(length, INT64(LANES)))
        self.neutral = -math.inf if formula.largest else 0.0
        self.totals = [self._variable(DOUBLE, LANES, self.neutral) for _ in range(formula.totals)]
        self.lost = [self._variable(DOUBLE, LANES, 0.0) for _ in self.totals]
        self.partials, self.rest = (
            [self._variable(self.element, width, self.neutral) for _ in self.totals]
            for width in (self.width, LANES)
        )

    def _variable(self, element: Any, width: int, start: float) -> Any:
        vector = ir.VectorType(element, width)
        return cgutils.alloca_once_value(self.builder, vector([start] * width))

    def _read(self, variable: Any) -> Lanes:
        return Lanes(self.builder, self.builder.load(variable))

    def _spread(self, operand: _Operand) -> _Operand:
        """An element that repeats is read from a vector of its copies, in steps of 0."""
        builder, pointer = self.builder, operand.value.value
        copies = simd.repeated(builder, builder.load(pointer), self.width)
        spare = builder.bitcast(cgutils.alloca_once_value(builder, copies), pointer.type)
        chosen = operand.value._replace(value=builder.select(operand.flag, spare, pointer))
        return _Operand(chosen, flag=builder.zext(builder.not_(operand.flag), INT64))

    @contextmanager
    def _steps(self, begin: Any, end: Any, step: int) -> Iterator[Any]:
        with cgutils.for_range_slice(self.builder, begin, end, INT64(step)) as (at, _):
            yield at

    def _either(self, when_short: Callable[[], Any], when_long: Callable[[], Any]) -> list[Any]:
        """The values of one function or the other, by whether the row is shorter than a vector."""
        found = []
        with self.builder.if_else(self.is_short) as branches:
            for branch, function in zip(branches, (when_short, when_long), strict=True):
                with branch:
                    found.append([(value, self.builder.block) for value in function()])
        merged = [self.builder.phi(value.type) for value, _ in found[0]]
        for phi, *incoming in zip(merged, *found, strict=True):
            for value, block in incoming:
                phi.add_incoming(value, block)
        return merged

    def _loads(self, operands: Sequence[_Operand], row: Any, at: Any, width: int) -> list[Lanes]:
        builder, places = self.builder, []
        for pointer, pitch, step, _ in operands:
            if isinstance(pointer, Pointer):
                offset = builder.mul(at, step) if step else at
                offset = builder.add(offset, builder.mul(row, pitch)) if pitch else offset
                places.append(simd.address(builder, pointer, offset, width))

        def whole() -> list[Any]:
            return [builder.load(place, align=1) for place in places]

        def partial() -> list[Any]:
            return [simd.masked_load(builder, place, self.length) for place in places]

        loaded = iter(self._either(partial, whole) if at is self.last else whole())
        found = []
        for value, *_ in operands:
            if isinstance(value, Pointer):
                vector = simd.from_memory(builder, next(loaded), value)
            elif value.type == INT64:
                first = simd.repeated(builder, builder.add(value, at), width)
                found.append(Lanes(builder, builder.add(first, first.type(list(range(width))))))
                continue
            else:
                vector = simd.repeated(builder, value, width)
            found.append(self._as(self.element, vector))
        return found

    def _as(self, element: Any, vector: Any) -> Lanes:
        due = ir.VectorType(element, vector.type.count)
        return Lanes(self.builder, simd.resized(self.builder, vector, due))

    def _results(self, row: Any, at: Any, width: int) -> list[Lanes]:
        results = self.formula.function(*self._loads(self.inputs, row, at, width))
        return [results] if isinstance(results, Lanes) else list(results)

    def _for_memory(self, results: Sequence[Lanes]) -> list[Any]:
        return [
            simd.for_memory(self.builder, result.value, output.value)
            if result.is_floating
            else result.converted("zext", INT8).value
            for output, result in zip(self.outputs, results, strict=False)
        ]

    def _store(self, raws: Sequence[Any], at: Any, may_stream: bool = False) -> None:
        builder = self.builder
        for (pointer, _, streams, _), raw in zip(self.outputs, raws, strict=True):
            place = simd.address(builder, pointer, at, raw.type.count)
            if not (streams and may_stream):
                builder.store(raw, place, align=1)
                continue
            misalignment = builder.and_(builder.ptrtoint(pointer.value, INT64), INT64(15))
            is_streamed = builder.and_(streams, cgutils.is_null(builder, misalignment))
            with builder.if_else(is_streamed) as (streamed, plain):
                with streamed:
                    simd.streamed_store(builder, raw, place)
                with plain:
                    builder.store(raw, place, align=1)

    def _store_last(self, raws: Sequence[Any]) -> None:
        builder = self.builder
        with builder.if_else(self.is_short) as (short, long):
            with short:
                for output, raw in zip(self.outputs, raws, strict=True):
                    place = simd.address(builder, output.value, INT64(0))
                    simd.masked_store(builder, raw, place, self.length)
            with long:
                self._store(raws, self.last)

    def _joined(self, total: Lanes, term: Lanes) -> Lanes:
        return at_least(total, term) if self.formula.largest else total + term

    def _folded(self, vector: Lanes, width: int) -> Lanes:
        while (count := vector.value.type.count) > width:
            halves = range(count // 2), range(count // 2, count)
            low, high = (simd.shuffled(self.builder, vector.value, half) for half in halves)
            vector = self._joined(vector.holding(low), vector.holding(high))
        return vector

    def _accumulate(self, variables: Sequence[Any], terms: Sequence[Lanes]) -> None:
        for variable, term in zip(variables, terms, strict=True):
            self.builder.store(self._joined(self._read(variable), term).value, variable)

    def _carry(self) -> None:
        """The partial sums go into the totals, and for float64 what rounding takes is kept."""
        for variable, lost, *partials in zip(
            self.totals, self.lost, self.partials, self.rest, strict=True
        ):
            old, (wide, rest) = self._read(variable), map(self._read, partials)
            term = self._as(DOUBLE, self._joined(self._folded(wide, LANES), rest).value)
            for partial, vector in zip(partials, (wide, rest), strict=True):
                self.builder.store(vector.like(self.neutral).value, partial)
            new = self._joined(old, term)
            self.builder.store(new.value, variable)
            if self._compensates:
                taken = new - old
                self._accumulate([lost], [(old - (new - taken)) + (term - taken)])

    @property
    def _compensates(self) -> bool:
        return self.inputs[0].value.value.type.pointee == DOUBLE and not self.formula.largest

    def _fetch(self, row: Any, at: Any, width: int) -> None:
        builder, pitch = self.builder, self.inputs[0].pitch
        start = builder.add(at, builder.mul(row, pitch)) if pitch else at
        for pointer in self.ahead:
            for offset in range(0, width, LANES if self.element == DOUBLE else simd.LINE_VALUES):
                simd.emit_prefetch(builder, pointer, builder.add(start, INT64(offset)))

    def _span(self, row: Any, begin: Any, end: Any, width: int, partials: Sequence[Any]) -> None:
        with self._steps(begin, end, width) as at:
            self._fetch(row, at, width)
            results = self._results(row, at, width)
            self._store(self._for_memory(results), at, True)
            self._accumulate(partials, results[len(self.outputs) :])

    def emit_row(self, row: Any) -> None:
        builder, length = self.builder, self.length
        wide_end, end = (builder.and_(length, INT64(-width)) for width in (self.width, LANES))
        has_rest = builder.icmp_signed("<", end, length)
        with builder.if_then(has_rest):
            results = self._results(row, self.last, LANES)
            kept = [cgutils.alloca_once_value(builder, raw) for raw in self._for_memory(results)]
            earlier = simd.first_lanes(builder, builder.sub(end, self.last))
            is_new = Lanes(builder, simd.first_lanes(builder, builder.sub(length, self.last)))
            is_new &= ~Lanes(builder, earlier)
            terms = results[len(self.outputs) :]
            self._accumulate(self.rest, [where(is_new, term, self.neutral) for term in terms])
        if self.totals:
            run = RUN * self.width
            with self._steps(INT64(0), wide_end, run) as begin:
                limit = builder.add(begin, INT64(run))
                goes_on = builder.icmp_signed("<", limit, wide_end)
                limit = builder.select(goes_on, limit, wide_end)
                self._span(row, begin, limit, self.width, self.partials)
                with builder.if_then(goes_on):
                    self._carry()
        else:
            self._span(row, INT64(0), wide_end, self.width, ())
        if self.width > LANES:
            self._span(row, wide_end, end, LANES, self.rest)
        if kept:
            with builder.if_then(has_rest):
                self._store_last([builder.load(raw) for raw in kept])

    def emit(self, rows: Any) -> list[Any]:
        builder = self.builder
        # Short rows share their partial sums, eight at a time.
        is_short = builder.icmp_signed("<=", self.length, INT64(RUN // 8 * self.width))
        with self._steps(INT64(0), rows, 1) as row:
            self.emit_row(row)
            done = builder.add(row, INT64(1))
            phase = builder.and_(done, builder.select(is_short, INT64(7), INT64(0)))
            is_last = builder.icmp_signed("==", done, rows)
            with builder.if_then(builder.or_(is_last, cgutils.is_null(builder, phase))):
                self._carry()
        found = []
        for variable, lost in zip(self.totals, self.lost, strict=True):
            total = self._read(variable)
            if self._compensates:
                total += where(abs(self._read(lost)) < math.inf, self._read(lost), 0)
            found.append(builder.extract_element(self._folded(total, 1).value, INT32(0)))
        return found


class _ColumnLoop(_Loop):
    """Adds the sum of each column's terms to its place in the outputs."""

    def emit(self, rows: Any) -> list[Any]:
        self.rows = rows
        self.emit_row(INT64(0))
        return []

    def _results(self, row: Any, at: Any, width: int) -> list[Lanes]:
        sums = [self._variable(self.element, width, 0.0) for _ in self.outputs]
        with self._steps(INT64(0), self.rows, 1) as row:
            self._accumulate(sums, super()._results(row, at, width))
        before = self._loads(self.outputs, row, at, width)
        return [old + self._read(new) for old, new in zip(before, sums, strict=True)]


def typed_loop(formula: Formula, given: Sequence[Any], kind: type[_Loop] = _Loop) -> Any:
    """What an intrinsic returns, whose last three arguments are those of a loop."""
    *_, extent_type, output_types, input_types = given
    returned = types.UniTuple(types.float64, formula.totals) if formula.totals else types.Tuple(())

    def build(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        *_, extent, outputs, inputs = values
        has_rows = isinstance(extent_type, types.BaseTuple)
        rows, length = cgutils.unpack_tuple(builder, extent) if has_rows else (INT64(1), extent)
        outputs = list(_operands(builder, outputs, output_types))
        inputs = list(_operands(builder, inputs, input_types))
        totals = kind(builder, formula, length, outputs, inputs).emit(rows)
        return context.make_tuple(builder, returned, totals)

    return returned(*given), build


def _callable(formula: Formula, kind: type[_Loop]) -> Any:
    def typed(typing: Any, length: Any, outputs: Any, inputs: Any) -> Any:
        return typed_loop(formula, (length, outputs, inputs), kind)

    typed.__module__ = formula.function.__module__
    return intrinsic(typed)


def loop(function: Callable[..., Any], **options: Any) -> Any:
    """A loop along rows. The options are those of `Formula`. Only one row can have outputs."""
    return _callable(Formula(function.__name__, function, **options), _Loop)


def column_sums(function: Callable[..., Any]) -> Any:
    """A loop that adds up the columns of a few rows, in float64, and adds that to its outputs."""
    return _callable(Formula(function.__name__, function, wide=True), _ColumnLoop)


fill = loop(lambda like, value: value)
"""Its first input only gives the working type, and is not read."""
convert = loop(lambda x: x)
