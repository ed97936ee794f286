"""Comparisons, logic and the other functions that give truth values."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.clause import FLOATS, Chapter
from conformance.numerics.checks import equal
from conformance.numerics.layouts import VIEWS
from conformance.operators.comparisons import COMPARISONS, LOGIC, PREDICATES

INTEGERS = ("uint8", "int8", "int32", "int64")
SYMBOLS = {"logical_and": operator.and_, "logical_or": operator.or_, "logical_xor": operator.xor}

comparison = Chapter("comparison", COMPARISONS)


def _landmarks(kit: Kit) -> np.ndarray:
    """Among them are 1 and its neighbour."""
    above_one = np.nextafter(*kit.array([1, 2]))
    return np.array([0.0, -0.0, 1, above_one, -1, 1e4, np.inf, -np.inf, np.nan], kit.dtype)


def _expect_spellings(kit: Kit, due: Any, x: Any, *others: Any, symbol: Any = None) -> None:
    # OneFlow has isfinite only as a function.
    method = kit.class_name != "isfinite" and getattr(kit.flow.Tensor, kit.class_name)
    spellings = [kit.cls, method, symbol]
    for spelling in filter(None, spellings):
        kit.expect(kit.run(spelling, x, *others), due, "bool")


@comparison("floats", "forward", dtypes=FLOATS)
def compares_floats(kit: Kit) -> None:
    """The function, the method and the operator compare exactly, and give bool. The operands
    broadcast, and may be views or a number. -0 equals 0, and of NaN only != holds."""
    test, values = getattr(operator, kit.class_name), _landmarks(kit)
    wide = values.astype(np.float64)
    column, row = kit.input(values[:, None]), kit.input(values)
    _expect_spellings(kit, test(wide[:, None], wide), column, row, symbol=test)
    for number in (1, -0.5):
        _expect_spellings(kit, test(wide, number), row, number, symbol=test)
        kit.expect(kit.run(test, number, row), test(number, wide), "bool")
    for shape, layout in (*(((3, 5), view) for view in VIEWS), ((3, 4099), "dense")):
        x, y = kit.random.randint(3, size=(2, *shape))
        found = kit.run(kit.cls, *(kit.input(kit.array(a), layout) for a in (x, y)))
        kit.expect(found, test(x, y), "bool")


@comparison("integers", "forward")
def compares_integers(kit: Kit) -> None:
    """Integers are compared exactly over their whole range, and with a fraction as numbers."""
    test = getattr(operator, kit.class_name)
    for dtype in INTEGERS:
        limits = np.iinfo(dtype)
        values = np.array([limits.min, limits.min + 1, 0, 2, limits.max - 1, limits.max], dtype)
        found = kit.run(kit.cls, kit.input(values[:, None]), kit.input(values))
        kit.expect(found, test(values[:, None], values), "bool")
        small = np.array([2, 3], dtype)
        kit.expect(kit.run(kit.cls, kit.input(small), 2.5), test(small, 2.5), "bool")


@Chapter("logic", LOGIC)("truth-table", "forward")
def truth_table(kit: Kit) -> None:
    """Any value but 0 counts as true, and the result is bool. The operands broadcast. On bool, the
    operators &, |, ^ and ~ are these functions."""
    is_unary, test = kit.class_name == "logical_not", getattr(np, kit.class_name)
    for dtype, true in (("bool", 1), ("int32", 256), ("int64", 2**32), ("float32", -0.5)):
        operands = [np.array([[0], [true]], dtype), np.array([0, true, 1], dtype)][: 2 - is_unary]
        symbol = SYMBOLS.get(kit.class_name, operator.invert) if dtype == "bool" else None
        _expect_spellings(kit, test(*operands), *map(kit.input, operands), symbol=symbol)


@Chapter("predicate", PREDICATES)("values", "forward", dtypes=("float16", "float32"))
def predicates(kit: Kit) -> None:
    """The result is bool, and says of each element whether it is NaN, infinite, or neither."""
    values = np.append(_landmarks(kit), kit.array(np.finfo(kit.dtype).max))
    _expect_spellings(kit, getattr(np, kit.class_name)(values), kit.input(values))


@Chapter("isclose", ["isclose"], vectors=False)("tolerances", "forward")
def closeness(kit: Kit) -> None:
    """isclose is whether |x - other| <= atol + rtol * |other|. An infinity is close only to itself,
    and NaN only to NaN with equal_nan. allclose is whether that holds everywhere, as a bool."""
    x = kit.input([0.25, 1, 7, 10, np.inf, np.inf, 1, np.nan])
    other = kit.input([0, 0, 10, 7, np.inf, -np.inf, np.inf, np.nan])
    for equal_nan in (False, True):
        found = kit.run(kit.cls, x, other, atol=0.5, rtol=0.3, equal_nan=equal_nan)
        kit.expect(found, [1, 0, 1, 0, 1, 0, 0, equal_nan], "bool")
    for length in (1, 2):
        equal(kit.run(kit.flow.allclose, x[:length], other[:length], atol=0.5), length == 1)


@Chapter("equal", ["equal"], vectors=False)("whole-tensors", "forward")
def whole_tensors(kit: Kit) -> None:
    """The result is a Python bool: whether the two have one shape and equal elements."""
    x = kit.input([1, 1])
    for other, due in (([1, 1], True), ([1, 2], False), ([1], False), ([[1, 1]], False)):
        equal(kit.run(kit.cls, x, kit.input(other)), due)


@Chapter("quantifier", ["any", "all"])("values", "forward")
def quantifiers(kit: Kit) -> None:
    """The result is bool, and says whether some or all of the elements along dim are not 0."""
    test = getattr(np, kit.class_name)
    rows = np.array([[0] * 256, [1] * 256, [1, -1] * 128, [0] * 255 + [1], [1] * 255 + [0]])
    for dtype in ("bool", "int32", "float32"):
        x = kit.input(rows.astype(dtype))
        _expect_spellings(kit, test(rows), x)
        _expect_spellings(kit, test(rows, 1), x, 1)
        _expect_spellings(kit, test(rows, 0, keepdims=True), x, 0, True)
