"""Writing ``ofc.h``: the prelude, and each operator's argument types and kernels."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from string import Template

from spec_ref.c_sdk import abi
from spec_ref.kernels.introspection import argument_types, attribute_docs
from spec_ref.kernels.operators import OPERATORS, Kernel, Operator

WIDTH = 100
_GLUE = "\N{NO-BREAK SPACE}"


def _comment(docstring: str, indent: str = "") -> str:
    text = re.sub(r"\bNone\b", "NULL", docstring).replace("*/", "* /").replace("/*", "/ *")
    text = re.sub(r"``(.+?)``", lambda code: f"`{code[1].replace(' ', _GLUE)}`", text, flags=re.S)
    lines: list[str] = []
    for paragraph in text.split("\n\n"):
        is_list = paragraph.startswith("- ")
        lines += [""] * bool(lines)
        for item in re.split(r"\n(?=- )", paragraph):
            words = re.sub(r"\n\s*", " ", item)
            hanging = "  " * is_list
            lines += textwrap.wrap(words, WIDTH - len(indent) - 6, subsequent_indent=hanging)
    body = "\n".join(f"{indent} * {line}".rstrip() for line in lines)
    return f"{indent}/*{body[len(indent) + 2 :]} */".replace(_GLUE, " ")


def _struct(record: type) -> str:
    lines, docs = (
        [_comment(inspect.getdoc(record) or ""), "typedef struct {"],
        attribute_docs(record),
    )
    for name, member in abi.members(record).items():
        lines += [_comment(docs[name], "    ")] if name in docs else []
        lines += [f"    {slot.declaration.format(name)};" for slot in member.slots]
    return "\n".join([*lines, f"}} {abi.element(record).name};"])


def prototype(operator: Operator, kernel: Kernel, width: int = WIDTH) -> str:
    declarations = (
        slot.declaration.format(name).replace(" ", _GLUE)
        for name, parameter in abi.parameters(operator, kernel).items()
        for slot in parameter.slots
    )
    start = f"ofc_status {abi.PREFIX}{kernel.name}("
    text = textwrap.fill(
        ", ".join(declarations) + ");",
        width,
        initial_indent=start,
        subsequent_indent=" " * len(start),
    )
    return text.replace(_GLUE, " ")


def _declarations() -> Iterator[str]:
    declared: set[type] = set()
    for operator in OPERATORS.values():
        yield from (
            _struct(record) for record in argument_types(operator) if record not in declared
        )
        declared.update(argument_types(operator))
        for kernel in operator.kernels:
            contract = inspect.getdoc(kernel.formula)
            yield (f"{_comment(contract)}\n" if contract else "") + prototype(operator, kernel)


def text() -> str:
    prelude = Path(__file__).with_name("prelude.h").read_text(encoding="utf-8")
    dtypes = (f"#define OFC_{name.upper()} {flag:#x}" for name, flag in abi.DTYPE_FLAGS.items())
    return Template(prelude).substitute(
        version=abi.VERSION,
        unsupported=hex(abi.UNSUPPORTED),
        out_of_memory=hex(abi.OUT_OF_MEMORY),
        dtypes="\n".join(dtypes),
        channels_last=hex(abi.CHANNELS_LAST),
        **{name: hex(flag) for name, flag in abi.PRECISION_FLAGS.items()},
        kernels="\n\n".join(_declarations()),
    )
