"""A starter's kernels, made from the source of the operators' formulas."""

from __future__ import annotations

import ast
import inspect
import re
import sys
from pathlib import Path

from spec_ref.kernels.operators import OPERATORS


def from_formulas(template: Path) -> dict[str, str]:
    """By file name. The template has files of its own where a formula would be too slow to pass."""
    modules = {operator.forward.formula.__module__ for operator in OPERATORS.values()}
    files = {f"{module.rpartition('.')[2]}.py": module for module in sorted(modules)}
    return {
        name: _in_float32(module)
        for name, module in files.items()
        if not (template / name).exists()
    }


def _in_float32(module: str) -> str:
    """Each formula's declaration gives way to a decorator that computes in float32 or wider."""
    options = {
        kernel.name: operator.widening(kernel)
        for operator in OPERATORS.values()
        for kernel in operator.kernels
    }
    source = inspect.getsource(sys.modules[module])
    lines, tree = source.splitlines(), ast.parse(source)
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    formulas = [node for node in functions if node.name in options]
    declared = {
        ast.unparse(k.value)
        for f in formulas
        for d in f.decorator_list
        for k in getattr(d, "keywords", ())
    }
    for node in reversed(functions):
        if node in formulas:
            arguments = "".join(f", {name}={value!r}" for name, value in options[node.name].items())
            first = node.decorator_list[0].lineno
            lines[first - 1 : node.lineno - 1] = [
                f"@widened(np.float32{arguments})".replace("'", '"')
            ]
        elif node.name in declared:  # Only the declaration used it.
            del lines[node.lineno - 1 : (node.end_lineno or 0) + 2]
    text = "\n".join(lines) + "\n"
    return re.sub(
        r"^from spec_ref.kernels.operators import .*$",
        "from spec_ref.kernels.rounding import widened",
        text,
        flags=re.MULTILINE,
    )
