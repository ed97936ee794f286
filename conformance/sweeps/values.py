"""Operands that ordinary noise would never give."""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conformance.model.spaces import Edit, Noise, Sample, Space

TERMS = (0.1, 0.7)


class Repeating(Noise):
    """Two values in turn. In a running sum their rounding errors pile up instead of cancelling."""

    def normal(self, shape: Any, mean: Any = 0.0, spread: Any = 1.0) -> np.ndarray:
        return self.array(np.resize(TERMS, shape))


def special_ways(space: Space, sample: Sample) -> list[Callable[[Noise], Sample]]:
    """Each operand in turn with each special value at some places, and with the first at all."""

    def edited(edit: Edit, noise: Noise) -> Sample:
        edit(changed := copy.deepcopy(sample), noise)
        return changed

    edits: list[Edit] = []
    for name, special in space.specials_of(sample).items():
        if callable(special):
            edits.append(special)
        else:
            edits.append(partial(_scatter, name, special[0], 1.0))
            edits += [partial(_scatter, name, value, 0.1) for value in special]
    return [partial(edited, edit) for edit in edits]


def _scatter(name: str, value: Any, share: float, sample: Sample, noise: Noise) -> None:
    values = sample.operands()[name]
    places = noise.random.permutation(values.size)[: max(int(share * values.size), 1)]
    values.flat[places] = noise.special(value)
