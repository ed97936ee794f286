"""The page of what a device implements: its attributes, its plumbing and each kernel's contract."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from typing import Any, get_type_hints

from conformance import corpus
from conformance.operators import FIVE, SUBJECTS
from spec_ref.backend import KERNELS
from spec_ref.c_sdk import abi, header
from spec_ref.kernels.arrays import Array
from spec_ref.kernels.introspection import argument_types, attribute_docs
from spec_ref.kernels.linear_memory import DeviceArray, LinearMemory
from spec_ref.kernels.operators import OPERATORS, Kernel, Operator
from spec_ref.kernels.optimizer_steps import AdamStep, SgdStep
from spec_ref.kernels.protocol import DeviceKernels

PREFACE = """\
# The kernels

This page has all that a device implements, [in Python](../backends.md) or [in C](../c-sdk.md).
Shapes and arithmetic are written as in NumPy. These terms hold for each operator's kernel:

- Any kernel may be left out, or may raise `spec_ref.UnsupportedOperator` for a mode that it lacks.
- Its arguments have been checked. Its arrays are on one device, not empty, and C-contiguous unless
  it is listed in `channels_last`. They may start anywhere in an allocation that `alignment` allows.
- Its floating arrays share one dtype: float32, or another that the backend declares. Compute
  float16 and bfloat16 in float32 or wider, and round to nearest even on the store. The
  [allowed errors](../tolerances.md) leave room for float32 sums in pairs or in blocks.
- It returns new arrays in that dtype, and changes only what is listed as updated in place.
- `saved` is any object. A forward kernel returns it for its own backward kernel, which may be
  called with it more than once.
- `parameter_gradients` says whether any gradient but the first is needed. If it is False, the
  others may be None, as may that of an argument which was None.
"""


def _described(name: str, doc: str | None) -> str:
    if not doc:
        raise LookupError(f"{name} is part of a device's contract, but has no docstring")
    return doc


def _cell(text: str) -> str:
    return " ".join(text.split()).replace("|", r"\|")


def _table(heads: list[str], rows: list[list[str]]) -> str:
    lines = (heads, ["---"] * len(heads), *rows)
    return "\n".join(f"| {' | '.join(map(_cell, line))} |" for line in lines)


def _plain_types(text: str) -> str:
    """An annotation is a string here, and the formulas' arrays are a device's own."""
    return re.sub(r"\bA\b|np\.ndarray", "Array", text.replace("'", ""))


def _kernel(operator: Operator, kernel: Kernel) -> Iterator[str]:
    signature = inspect.signature(kernel.formula)
    results = ", ".join(abi.result_names(operator, kernel))
    if operator.saves and kernel is operator.forward:
        results += ", saved"
    parameters = "".join(f"    {_plain_types(str(p))},\n" for p in signature.parameters.values())
    yield f"### {kernel.name}"
    yield f"```python\ndef {kernel.name}(\n    self,\n{parameters}): ...  # Returns {results}\n```"
    yield f"```c\n{header.prototype(operator, kernel, width=84)}\n```"
    yield _described(kernel.name, inspect.getdoc(kernel.formula))
    if operator.state and kernel is operator.forward:
        yield f"Updated in place: {', '.join(f'`{name}`' for name in operator.state)}."


def _field_type(record: type, name: str) -> str:
    hint = get_type_hints(record)[name]
    return "Array" if hint is Any else inspect.formatannotation(hint)


def _record(record: type) -> Iterator[str]:
    docs, name = attribute_docs(record), record.__name__
    yield f"### {name}"
    yield f"`{record.__module__}.{name}`, and in C `{abi.element(record).name}`."
    yield _described(name, inspect.getdoc(record))
    rows = [
        [f"`{field}`", f"`{_field_type(record, field)}`", _described(field, docs.get(field))]
        for field in get_type_hints(record)
    ]
    for member, found in inspect.getmembers(record, lambda found: isinstance(found, property)):
        kind = found.fget.__annotations__["return"]
        rows.append(
            [f"`{member}`", f"`{kind}`", f"Python only. {_described(member, found.__doc__)}"]
        )
    yield _table(["Field", "Type", "Meaning"], rows)


def _operator(operator: Operator, shown: set[type]) -> Iterator[str]:
    layers = [layer for layer in SUBJECTS.values() if layer.operator is operator]
    chapters = {case.clause.id.partition(".")[0] for case in corpus.all_cases().values()}
    links = ", ".join(
        f"[`{layer.class_name}`](chapter-{layer.chapter}.md)"
        for layer in layers
        if layer.chapter in chapters
    )
    yield f"## {operator.name}"
    yield f"For {links}. Its key in `Backend.dtypes` is `{operator.name}`."
    if operator.passes_gradient:
        yield "The input's gradient is the output's, so there is no backward kernel."
    for kernel in operator.kernels:
        yield from _kernel(operator, kernel)
    for record in argument_types(operator):
        if record in shown:
            yield f"Its `{record.__name__}` is [described above](#{record.__name__.lower()})."
        else:
            yield from _record(record)
        shown.add(record)


def _members(cls: type, without: tuple[str, ...] = ()) -> str:
    """Those that the class itself defines."""
    rows, attributes = [], attribute_docs(cls)
    for name, member in vars(cls).items():
        if name in without or (name.startswith("_") and name != "__getitem__"):
            continue
        if inspect.isfunction(member):
            call = _plain_types(re.sub(r"self(, )?|, /", "", _signature(member)))
            need = "**Required.** " * getattr(member, "__isabstractmethod__", False)
            rows.append([f"`{name}{call}`", need + (inspect.getdoc(member) or "")])
        elif isinstance(member, property):
            rows.append([f"`{name}`", inspect.getdoc(member) or ""])
        elif name in attributes:
            rows.append([f"`{name} = {member!r}`", attributes[name]])
    for call, meaning in rows:
        _described(f"{cls.__name__}.{call}", meaning)
    return _table(["Member", "Meaning"], rows)


def _signature(function: Any) -> str:
    """Here NumPy's arrays are the host's, and keep their name."""
    return str(inspect.signature(function)).replace("np.ndarray", "ndarray")


def _device() -> Iterator[str]:
    yield "## Attributes and plumbing"
    yield (
        "A device is a subclass of `spec_ref.DeviceKernels`. Plumbing is given any view, empty and "
        "0-d ones too, in any of the device's dtypes. `fill`, `cast`, `add`, `multiply` and `sum` "
        "go through the host unless they are overridden."
    )
    yield _members(DeviceKernels, without=KERNELS)
    for step in (SgdStep, AdamStep):
        yield f"### {step.__name__}"
        yield f"`{step.__module__}.{step.__name__}` has `{'`, `'.join(step._fields)}`."
        yield _described(step.__name__, inspect.getdoc(step))
        yield from (f"`{name}`: {doc}" for name, doc in attribute_docs(step).items())
    yield "### Array"
    yield f"`{Array.__module__}.Array`. {inspect.getdoc(Array)}"
    yield _members(Array)
    for cls, inherited in ((LinearMemory, DeviceKernels), (DeviceArray, Array)):
        yield f"### {cls.__name__}"
        yield f"`{LinearMemory.__module__}.{cls.__name__}`. {inspect.getdoc(cls)}"
        yield _members(cls, without=tuple(vars(inherited)))


def pages() -> Iterator[tuple[str, str]]:
    parts, shown = [PREFACE], set[type]()
    of_the_five = [SUBJECTS[name].operator for name in FIVE]
    for operator in sorted(OPERATORS.values(), key=lambda each: each not in of_the_five):
        parts += _operator(operator, shown)
    yield "kernels.md", "\n\n".join([*parts, *_device()]) + "\n"
