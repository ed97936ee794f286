"""Which points of a layer's space each sweep visits."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, cycle, product
from typing import Any

from conformance.model.spaces import Extent, Point, Space

FIRST_POWER, LARGEST_OF_FEW = 4, 2**16
# To keep a run short, these visit every third power of two below the largest.
OPTIONAL_POWERS = {
    "float16": slice(0, None, 3),
    "float64": slice(1, None, 3),
    "bfloat16": slice(2, None, 3),
}


@cache
def _pairwise_indices(counts: tuple[int, ...]) -> list[tuple[int, ...]]:
    """Greedily: each row is the one with the most pairs that no earlier row has."""
    pairs: dict[tuple[int, ...], set[Any]] = {
        row: set(combinations(enumerate(row), 2)) or {row} for row in product(*map(range, counts))
    }
    missing, rows = set[Any]().union(*pairs.values()), []
    while missing:
        rows.append(max(pairs, key=lambda row: len(pairs[row] & missing)))
        missing -= pairs[rows[-1]]
    return rows


def _rows(space: Space, variant: str, indices: Sequence[Sequence[int]]) -> list[Point]:
    """A row's last index says whether the extents are aligned or odd."""
    options: Mapping[str, list[Any]] = space.options(variant)
    return [
        space.usual(variant, aligned=row[-1] == 0)
        | {name: values[i] for (name, values), i in zip(options.items(), row, strict=False)}
        for row in indices
    ]


def _counts(space: Space, variant: str) -> tuple[int, ...]:
    return (*map(len, space.options(variant).values()), 2)


def pairwise(space: Space, variant: str) -> list[Point]:
    """Tiny points, among which any two options meet with all their values."""
    return _rows(space, variant, _pairwise_indices(_counts(space, variant)))


def each_option(space: Space, variant: str) -> list[Point]:
    """Tiny points, among which each option has all its values. The first is usual and aligned."""
    counts = _counts(space, variant)
    return _rows(space, variant, [[row % n for n in counts] for row in range(max(counts))])


def powers(extent: Extent) -> list[int]:
    return [2**k for k in range(FIRST_POWER.bit_length() - 1, extent.most.bit_length())]


def sizes(space: Space, variant: str, name: str, dtype: str) -> Iterator[Point]:
    """One extent at and just past each power of two, the smallest first, with the others tiny.

    The options take turns. At the largest size, past which nothing else would look, each is tried.
    """
    extent, covering = space.extents(variant)[name], each_option(space, variant)
    turns, (*lower, top) = cycle(pairwise(space, variant)[::-1]), powers(extent)
    if extent.costly:
        yield next(turns) | {name: top // 16 + 1}
        if dtype == "float32":
            yield next(turns) | {name: top // 4}
            yield covering[0] | {name: top + 1}
        return
    for power in lower[OPTIONAL_POWERS.get(dtype, slice(None))]:
        if dtype == "float32":
            yield covering[0] | {name: power}
        yield next(turns) | {name: power}
        yield next(turns) | {name: power + 1}
    if dtype == "float32":
        yield covering[0] | {name: top}
    yield from (point | {name: top + 1} for point in covering)


def few_sizes(space: Space, variant: str) -> Iterator[Point]:
    """Each extent in turn, at a middling power of two and just past a large one."""
    turns = cycle(pairwise(space, variant)[::-1])
    for name, extent in space.extents(variant).items():
        top = min(extent.most // (64 if extent.costly else 1), LARGEST_OF_FEW)
        yield from (next(turns) | {name: length} for length in (min(top, 32), top + 1))


def neighbours(space: Space, variant: str, point: Point, lengths: bool = True) -> Iterator[Point]:
    """With one option changed to each of its other values, or one extent longer or shorter by 1."""
    for name, values in space.options(variant, nearby=True).items():
        yield from (point | {name: value} for value in values if value != point[name])
    for name in space.extents(variant) if lengths else ():
        if point[name]:
            yield from (point | {name: point[name] + d} for d in (1, -1) if point[name] + d)


def fast_path(space: Space, variant: str, name: str) -> Point:
    usual, choices = space.usual(variant, aligned=True), space.choices_of(variant)
    everywhere = set[str]().union(*space.variants.values())
    # It leaves alone what this variant fixes, and adds no choice that only others have.
    return usual | {
        key: value
        for key, value in space.fast_paths[name].items()
        if isinstance(choices.get(key), (list, Extent)) or key not in {*choices, *everywhere}
    }
