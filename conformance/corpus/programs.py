"""A program is a class, its options, and steps to take with one instance. This runs and checks one.

Programs are plain data with arrays in it, so that a replay file can hold one whole.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from conformance.audit import replaying
from conformance.harness import runs
from conformance.harness.kit import Kit
from conformance.model.clause import Case, Clause
from conformance.model.layer_spec import LayerSpec
from conformance.operators import SUBJECTS
from spec_ref.backend import ALL_FLOAT_DTYPES
from spec_ref.limits import Limit

Program = dict[str, Any]

STATEMENT = "After any steps, each call gives the reference's results, within the allowed error."
PROGRAM_STEPS = Limit("the number of steps in a replayed program", 100)
PROGRAM_ELEMENTS = Limit("the size of the tensors of a replayed program", 2**23, "elements")


def drawable() -> dict[str, LayerSpec]:
    return {name: layer for name, layer in SUBJECTS.items() if layer.space}


def _elements(value: Any) -> int:
    """Of all the arrays in it. An empty axis hides none of the others."""
    if isinstance(value, np.ndarray):
        return math.prod(max(length, 1) for length in value.shape)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(map(_elements, items))


def checked(program: Program) -> Case:
    """The case of a program from a file. A ValueError says that it is none, or too large."""
    try:
        if replaying.is_call(program):
            replaying.require_replayable(program)
            return case_for(program)
        name, dtype, options, steps = (program[k] for k in ("class", "dtype", "options", "steps"))
        layer = drawable().get(name)
        known: Any = layer and (layer.run or runs.Run)
        if (
            not layer
            or dtype not in ALL_FLOAT_DTYPES
            or any(s["do"] not in known.STEPS for s in steps)
        ):
            raise ValueError("the program has a class or a step that this suite does not know")
        PROGRAM_STEPS.check(len(steps))
        made = 0
        for step in steps or [{}]:
            options = step.get("options", options)
            made += layer.elements_made(options, step) if layer.elements_made else 0
        PROGRAM_ELEMENTS.check(_elements(program) + made)
    except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"the program is damaged: {error!r}") from None
    return case_for(program)


def is_replayable(program: Program) -> bool:
    try:
        checked(program)
    except ValueError:
        return False
    return True


def case_for(program: Program) -> Case:
    if replaying.is_call(program):
        return replaying.case_for(program)
    name, dtype, options, steps = (program[k] for k in ("class", "dtype", "options", "steps"))

    def check(kit: Kit) -> None:
        run = runs.start(kit, options)
        for step in steps:
            run.take(step)
        run.backward()

    clause = Clause("fuzz.program", STATEMENT, [name], ["forward"], check)
    return Case(f"{name}.forward-fuzz.program-{dtype}", clause, name, "forward", dtype, {})


def outline(program: Program) -> str:
    """A line for the class, and one for each step."""

    def brief(value: Any) -> str:
        if isinstance(value, np.ndarray):
            return f"{value.dtype}{list(value.shape)}"
        if isinstance(value, dict):
            return line("", value)
        return f"[{', '.join(map(brief, value))}]" if isinstance(value, list) else repr(value)

    def line(name: str, values: dict[str, Any]) -> str:
        return f"{name}({', '.join(f'{k}={brief(v)}' for k, v in values.items() if k != 'do')})"

    steps = (f"  {line(step['do'], step)}" for step in program["steps"])
    return "\n".join([line(program["class"], program["options"]), *steps])
