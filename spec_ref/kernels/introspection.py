"""Reading the kernels' argument types, for the C header and for the site."""

from __future__ import annotations

import ast
import dataclasses
import inspect
from itertools import pairwise
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from spec_ref.kernels.operators import Operator


def is_record(hint: Any) -> bool:
    """Whether it is a dataclass or a named tuple."""
    return dataclasses.is_dataclass(hint) or hasattr(hint, "_fields")


def without_none(hint: Any) -> Any:
    kept = [option for option in get_args(hint) if option is not NoneType]
    return kept[0] if get_origin(hint) in (Union, UnionType) and len(kept) == 1 else hint


def _records_in(hint: Any) -> list[type]:
    is_one = is_record(hint)
    inner = get_type_hints(hint).values() if is_one else get_args(hint)
    return [record for part in inner for record in _records_in(part)] + [hint] * is_one


def argument_types(operator: Operator) -> list[type]:
    """The records that its kernels take, each after those that it holds."""
    hints = (hint for k in operator.kernels for hint in get_type_hints(k.formula).values())
    return list(dict.fromkeys(record for hint in hints for record in _records_in(hint)))


def attribute_docs(cls: type) -> dict[str, str]:
    """The string that follows each attribute of the class, or of a base, in its source."""
    found = {}
    for owner in reversed(cls.__mro__):
        if owner.__module__.partition(".")[0] != "spec_ref":
            continue
        (definition,) = ast.parse(inspect.getsource(owner)).body
        for statement, following in pairwise(getattr(definition, "body", ())):
            match statement, following:
                case (
                    ast.AnnAssign(target=ast.Name(name)) | ast.Assign(targets=[ast.Name(name)]),
                    ast.Expr(ast.Constant(str(text))),
                ):
                    found[name] = inspect.cleandoc(text)
    return found
