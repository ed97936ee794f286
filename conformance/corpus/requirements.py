"""The names that ``--require`` takes: profiles, and selections of the support table's cells."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from itertools import product
from typing import Any, NamedTuple

from conformance.corpus.cases import all_cases, cases_by_id, chosen_profiles, profiles
from conformance.model.cells import CHANNELS_LAST, CONTIGUOUS, Cell
from conformance.model.clause import DEFAULT_PROFILES, FLOATS

EXAMPLE = "resample/bilinear+nearest/2d/forward/float32+bfloat16"


class Requirement(NamedTuple):
    name: str
    cells: frozenset[Cell] = frozenset()
    """Without any, `name` is a profile."""


@cache
def _profiles_of_cells() -> dict[Cell, set[str]]:
    found = defaultdict(set)
    for case in all_cases().values():
        for cell in case.cells:
            found[cell].add(case.profile)
    return found


def selected_cells(text: str) -> frozenset[Cell]:
    """Words are parted by ``/``, and alternatives by ``+``. A ValueError says what fits nothing.

    Unless it names a dtype and a layout, they are float32 and contiguous.
    """
    cells = _profiles_of_cells().keys()
    parts = [[word.strip().lower() for word in part.split("+")] for part in text.split("/")]
    named, known = {word for part in parts for word in part}, set().union(*(c.words for c in cells))
    for word in sorted(named - known):
        plain = sorted(other for other in known if "-" not in other or other == CHANNELS_LAST)
        raise ValueError(
            f"{word!r} is not a word of the support table. Select cells as in {EXAMPLE}, "
            f"with {', '.join(plain)}"
        )
    parts += [["float32"]] * named.isdisjoint(FLOATS)
    parts += [[CONTIGUOUS]] * named.isdisjoint((CONTIGUOUS, CHANNELS_LAST))
    found: set[Cell] = set()
    for words in product(*map(dict.fromkeys, dict.fromkeys(map(tuple, parts)))):
        if not (fitting := {cell for cell in cells if cell.words.issuperset(words)}):
            raise ValueError(f"the support table has no cell {'/'.join(words)}")
        found |= fitting
    return frozenset(found)


def _parsed(name: str) -> list[Requirement]:
    if name in profiles():
        return [Requirement(name)]
    if name == "all":
        return list(map(Requirement, chosen_profiles([name])))
    try:
        return [Requirement(name, selected_cells(name))]
    except ValueError as error:
        if "/" in name:
            raise
        raise ValueError(
            f"no profile is named {name!r} (use {', '.join(profiles())}), and {error}"
        ) from None


def requirements(values: Sequence[str]) -> list[Requirement]:
    """Each value may list several, with commas. A ValueError names one that is unknown."""
    names = (name.strip() for value in values for name in value.split(","))
    return list(dict.fromkeys(found for name in names for found in _parsed(name)))


def profiles_of_run(option: Any) -> list[str]:
    """From pytest's options. A case that is named, and all that is required, bring their own."""
    added = [cases_by_id()[id].profile for id in option.case if id in cases_by_id()]
    for name, cells in requirements(option.require):
        added += [p for cell in cells for p in _profiles_of_cells()[cell]] if cells else [name]
    return chosen_profiles([*(option.profile or DEFAULT_PROFILES), *added])
