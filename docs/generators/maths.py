"""Formulas as MathML. Sphinx's own renderer needs a script from the internet to show them."""

from __future__ import annotations

from typing import Any

from docutils import nodes
from latex2mathml.converter import convert


def _inline(translator: Any, node: Any) -> None:
    translator.body.append(convert(node.astext()))
    raise nodes.SkipNode


def _block(translator: Any, node: Any) -> None:
    formula = convert(node.astext(), display="block")
    translator.body.append(f'<div style="overflow-x: auto; padding: .3em 0">{formula}</div>')
    raise nodes.SkipNode


def register(app: Any) -> None:
    app.add_html_math_renderer("mathml", (_inline, None), (_block, None))
