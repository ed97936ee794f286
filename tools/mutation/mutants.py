"""The changes to try: Cosmic Ray's operators, and the removal of a statement."""

import ast
import re
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from cosmic_ray import plugins
from cosmic_ray.ast import ast_nodes, get_ast
from cosmic_ray.mutating import mutate_code

# Swapping an operator for one of another family only crashes, and would flatter the score.
FAMILIES = [
    {"Add", "Sub"},
    {"Mul", "Div"},
    {"Div", "FloorDiv"},
    {"FloorDiv", "Mod"},
    {"Pow", "Mul"},
    {"BitAnd", "BitOr"},
    {"Eq", "NotEq"},
    {"Is", "IsNot"},
    {"Lt", "LtE"},
    {"Gt", "GtE"},
    {"Lt", "Gt"},
    {"LtE", "GtE"},
]
OTHERS = {
    "AddNot",
    "NumberReplacer",
    "ReplaceAndWithOr",
    "ReplaceContinueWithBreak",
    "ReplaceFalseWithTrue",
    "ReplaceOrWithAnd",
    "ReplaceTrueWithFalse",
    "ReplaceUnaryOperator_Delete_Not",
    "ReplaceUnaryOperator_Delete_USub",
    "ZeroIterationForLoop",
}


class Mutant(NamedTuple):
    file: str
    line: int
    text: str
    # Its place among the mutants of the file's lines that have this text.
    number: int
    make: Callable[[], str]

    @property
    def name(self) -> tuple[str, str, int]:
        """It stays the same when other lines of the file change."""
        return self.file, self.text, self.number


def _operators():
    for name in sorted(plugins.operator_names()):
        swap = re.fullmatch(r"core/Replace(?:Binary|Comparison)Operator_(\w+)_(\w+)", name)
        if name.removeprefix("core/") in OTHERS or (swap and set(swap.groups()) in FAMILIES):
            yield plugins.get_operator(name)()


def _without(source, statement):
    lines = source.splitlines(keepends=True)
    lines[statement.lineno - 1 : statement.end_lineno] = [" " * statement.col_offset + "pass\n"]
    return "".join(lines)


def _is_an_effect(node):
    if isinstance(node, ast.Assign):
        return not isinstance(node.targets[0], (ast.Name, ast.Tuple))
    if isinstance(node, ast.Expr):
        return isinstance(node.value, ast.Call)
    return isinstance(node, (ast.AugAssign, ast.Raise))


def _inert_spans(tree):
    """Annotations, the wording of errors and warnings, and zip's own check of lengths."""
    for node in ast.walk(tree):
        parts = [getattr(node, "annotation", None), getattr(node, "returns", None)]
        parts += [node] if isinstance(node, ast.JoinedStr) else []
        if isinstance(node, ast.keyword) and node.arg in ("stacklevel", "strict"):
            parts.append(node.value)
        for part in filter(None, parts):
            yield (part.lineno, part.col_offset), (part.end_lineno, part.end_col_offset)


def _changes(source):
    tree, nodes = ast.parse(source), list(ast_nodes(get_ast(source)))
    inert = list(_inert_spans(tree))
    for operator in _operators():
        places = [start for node in nodes for start, _ in operator.mutation_positions(node)]
        for occurrence, place in enumerate(places):
            if not any(begin <= place < end for begin, end in inert):
                yield place[0], partial(mutate_code, source, operator, occurrence)
    for statement in filter(_is_an_effect, ast.walk(tree)):
        yield statement.lineno, partial(_without, source, statement)


def mutants_of(file: str, source: str) -> Iterator[Mutant]:
    lines, seen = source.splitlines(), Counter()
    for line, make in sorted(_changes(source), key=lambda change: change[0]):
        text = lines[line - 1].strip()
        seen[text] += 1
        yield Mutant(file, line, text, seen[text], make)
