"""einsum, composed from permutations, sums and matrix products."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from spec_ref.core import dtypes
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions.operands import reshaped_result, widened
from spec_ref.functions.products import product

__all__ = ["einsum"]

Label = str | int
"""A letter, or an axis of the ellipsis, counted from its end."""


class _Term(NamedTuple):
    tensor: Tensor
    labels: list[Label]

    def arranged(self, labels: Sequence[Label]) -> Tensor:
        return self.tensor.permute([self.labels.index(label) for label in labels])


def _labels(text: str, unnamed: int) -> list[Label]:
    if not re.fullmatch(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*", text):
        raise RuntimeError(f"subscripts are letters and at most one '...', got {text!r}")
    before, dots, after = text.partition("...")
    return [*before, *(range(-unnamed, 0) if dots else ()), *after]


def _parsed(equation: str, tensors: Sequence[Tensor]) -> tuple[list[_Term], list[Label]]:
    inputs, arrow, output = equation.replace(" ", "").partition("->")
    if len(texts := inputs.split(",")) != len(tensors):
        raise RuntimeError(f"{equation!r} names {len(texts)} operands, got {len(tensors)}")
    terms = []
    for text, tensor in zip(texts, tensors, strict=True):
        labels = _labels(text, tensor.ndim - len(text.replace(".", "")))
        if len(labels) != tensor.ndim:
            raise RuntimeError(f"{text!r} does not fit an operand of shape {tuple(tensor.shape)}")
        terms.append(_Term(tensor, labels))
    counts = Counter(label for term in terms for label in term.labels)
    if not arrow:
        output = "..." + "".join(
            sorted(k for k, n in counts.items() if isinstance(k, str) and n == 1)
        )
    wanted = _labels(output, sum(isinstance(label, int) for label in counts))
    if len(set(wanted)) < len(wanted) or not counts.keys() >= set(wanted):
        raise RuntimeError(f"each subscript of the output {output!r} must be an operand's, once")
    return terms, wanted


def _diagonal(term: _Term) -> _Term:
    """The term with one axis for each label."""
    tensor, labels = term
    for second, label in enumerate(labels):
        if (first := labels.index(label)) != second:
            if (length := tensor.shape[first]) != tensor.shape[second]:
                raise RuntimeError(f"the axes {label!r} of shape {tuple(tensor.shape)} differ")
            rest = [axis for axis in range(tensor.ndim) if axis not in (first, second)]
            square = tensor.permute([*rest, first, second])
            line = square.reshape(*square.shape[:-2], length * length)[..., :: length + 1]
            return _diagonal(_Term(line, [*(labels[axis] for axis in rest), label]))
    return term


def _lengths(terms: Sequence[_Term]) -> dict[Label, int]:
    lengths: dict[Label, int] = {}
    for tensor, labels in terms:
        for label, length in zip(labels, tensor.shape, strict=True):
            if lengths.get(label, 1) == 1:
                lengths[label] = length
            elif length not in (1, lengths[label]):
                name = label if isinstance(label, str) else "..."
                raise RuntimeError(f"{name!r} has the lengths {lengths[label]} and {length}")
    return lengths


def _without_broadcasts(term: _Term, lengths: dict[Label, int]) -> _Term:
    kept = [k for k, n in zip(term.labels, term.tensor.shape, strict=True) if n == lengths[k]]
    if kept == term.labels:
        return term
    return _Term(term.tensor.reshape([lengths[label] for label in kept]), kept)


def _summed(term: _Term, needed: Collection[Label]) -> _Term:
    axes = [axis for axis, label in enumerate(term.labels) if label not in needed]
    if not axes:
        return term
    return _Term(
        term.tensor.sum(axes).to(term.tensor.dtype), [k for k in term.labels if k in needed]
    )


def _contracted(a: _Term, b: _Term, needed: set[Label], lengths: dict[Label, int]) -> _Term:
    a, b = _summed(a, needed | set(b.labels)), _summed(b, needed | set(a.labels))
    shared = [label for label in a.labels if label in b.labels]
    batch, depth = [k for k in shared if k in needed], [k for k in shared if k not in needed]
    rows, columns = ([k for k in term.labels if k not in shared] for term in (a, b))

    def matrices(term: _Term, *groups: list[Label]) -> Tensor:
        tensor = term.arranged([label for group in groups for label in group])
        shape = [math.prod(lengths[label] for label in group) for group in groups]
        return tensor if list(tensor.shape) == shape else tensor.reshape(shape)

    y = product(matrices(a, batch, rows, depth), matrices(b, batch, depth, columns))
    labels = [*batch, *rows, *columns]
    return _Term(reshaped_result(y, [lengths[label] for label in labels]), labels)


def einsum(equation: str, *operands: Any) -> Tensor:
    """Sums of products, by Einstein's convention, such as ``"bij,bjk->bik"``.

    Without ``->``, the output has the axes of ``...`` and then the letters that occur once, in
    alphabetical order. An axis of length 1 broadcasts. The operands are taken from left to right.
    """
    if len(operands) == 1 and isinstance(operands[0], (list, tuple)):
        operands = tuple(operands[0])
    tensors = [require_tensor(operand, "an operand") for operand in operands]
    terms, wanted = _parsed(equation, tensors)
    dtype, terms = dtypes.promote(*(t.dtype for t in tensors)), list(map(_diagonal, terms))
    lengths = _lengths(terms)
    terms = [_without_broadcasts(_Term(t.to(dtype), labels), lengths) for t, labels in terms]
    if len(terms) > 2 or (set(terms[0].labels) ^ set(terms[-1].labels)) - set(wanted):
        # There are intermediate results, which 16 bits must not round.
        terms = [_Term(widened(tensor), labels) for tensor, labels in terms]
    result, *later = terms
    while later:
        following = later.pop(0)
        needed = {*wanted, *(label for term in later for label in term.labels)}
        result = _contracted(result, following, needed, lengths)
    return _summed(result, wanted).arranged(wanted).to(dtype)
