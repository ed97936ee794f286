"""Finding what failing calls share that passing ones lack, as a few conditions in words."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from conformance.harness.traits import EXTENT, UNSHOWN, Traits

MOST_CONDITIONS, MOST_VALUES = 3, 4
# A condition is stated only if so many failing calls would seldom all meet it by chance...
LARGEST_CHANCE = 0.02
# ...and if it sets apart this share of the passing calls that are left, and no fewer than these.
LEAST_SHARE, FEWEST_CALLS = 0.1, 3
# Cases come in each of these, so a comparison across them is fair. Any other trait may be shared
# only because cases begin alike: after the first condition, it takes this many unlike failures.
CROSSED, FEWEST_UNLIKE = ("dtype", "variant", "mode"), 6
MULTIPLES = (2, 4, 8, 16, 32)
COUNTED = ("channels", "elements", "output elements")


class Condition(NamedTuple):
    text: str
    trait: str
    holds: Callable[[Any], bool]
    is_last_resort: bool = False

    def fits(self, call: Traits) -> bool:
        return self.holds(call.get(self.trait))


def _is_number(value: Any) -> bool:
    return type(value) in (int, float)


def _bounds(trait: str, failing: set[Any], passing: set[Any]) -> Iterator[Condition]:
    """Each is stated by the nearest value that passes."""
    name, low, high = trait.removeprefix(EXTENT), min(failing), max(failing)

    def amount(number: float) -> str:
        if not trait.startswith(EXTENT):
            return f"{name}={number:g}"
        return f"{number:,} {name}" if name in COUNTED else f"{name} {number:,}"

    if below := [n for n in passing if _is_number(n) and n < low]:
        yield Condition(f"past {amount(max(below))}", trait, lambda n: _is_number(n) and n >= low)
    if above := [n for n in passing if _is_number(n) and n > high]:
        # Sizes grow within a case, which ends at its first failure, so failing calls are small.
        text, is_extent = f"below {amount(min(above))}", trait.startswith(EXTENT)
        yield Condition(text, trait, lambda n: _is_number(n) and n <= high, is_extent)


def _multiples(trait: str, failing: set[int]) -> Iterator[Condition]:
    for m in MULTIPLES:
        if len(answers := {n % m == 0 for n in failing}) == 1:

            def holds(n: Any, m: int = m, answers: set[bool] = answers) -> bool:
                return _is_number(n) and (n % m == 0) in answers

            verb = "is" if True in answers else "is not"
            yield Condition(f"where {trait[1:]} {verb} a multiple of {m}", trait, holds)


def _values(trait: str, failing: set[Any], passing: set[Any], calls: int) -> Iterator[Condition]:
    if all(type(value) in (bool, type(None)) for value in failing | passing):
        # A flag that is not given is off.
        if len(flags := set(map(bool, failing))) == 1:
            yield Condition(f"with {trait}={min(flags)}", trait, lambda v: bool(v) in flags)
        return
    # With as many values as calls, any failures would have such a list.
    most = max(min(MOST_VALUES, calls // 3), 1) if trait in CROSSED else 1
    if len(failing) <= most and UNSHOWN not in failing:
        if trait.startswith(EXTENT):
            text = f"with {trait[1:]} {' or '.join(map(str, sorted(failing, key=str)))}"
        elif trait in ("dtype", "variant"):
            text = f"in {' or '.join(sorted(map(str, failing)))}"
        else:
            text = f"with {trait}={' or '.join(sorted(map(repr, failing)))}"
        yield Condition(text, trait, failing.__contains__)
    if None in passing - failing and not trait.startswith(EXTENT):
        yield Condition(f"where {trait} is given", trait, lambda value: value is not None)


def _seen(trait: str, calls: Sequence[Traits]) -> set[Any]:
    return {call.get(trait) for call in calls}


def _conditions(failing: Sequence[Traits], passing: Sequence[Traits]) -> Iterator[Condition]:
    """Each holds for every failing call. Of two that fit the same calls, the likelier is first."""
    traits = dict.fromkeys(name for call in failing for name in call)
    extents = [trait for trait in traits if trait.startswith(EXTENT)]
    seen = {trait: (_seen(trait, failing), _seen(trait, passing)) for trait in traits}
    numbers = [t for t in traits if all(map(_is_number, seen[t][0])) and seen[t][0] != {1}]
    axes = [trait for trait in numbers if trait in extents and not trait.endswith("elements")]
    for trait in axes:
        yield from _bounds(trait, *seen[trait])
    for trait, (bad, good) in seen.items():
        if trait not in extents or bad <= {0, 1, 2, 3}:
            yield from _values(trait, bad, good, len(failing))
    for trait in numbers:
        yield from (
            _multiples(trait, seen[trait][0]) if trait in axes else _bounds(trait, *seen[trait])
        )


def _is_telling(condition: Condition, failing: int, kept: int, left: int, is_first: bool) -> bool:
    """`kept` of the `left` passing calls fit it, as do all of so many unlike failing ones."""
    if left - kept < max(FEWEST_CALLS, LEAST_SHARE * left, failing / 4):
        return False
    if condition.is_last_resort and kept > LEAST_SHARE * left:
        return False
    if not (is_first or condition.trait in CROSSED) and (
        failing < FEWEST_UNLIKE or 2 * kept > left
    ):
        return False
    return (kept / left) ** failing <= LARGEST_CHANCE


def hints(failing: Sequence[Traits], passing: Sequence[Traits]) -> list[str]:
    """Greedily: each rules out the most of the passing calls that the earlier ones fit."""
    unlike = len({repr({**call, "dtype": None}) for call in failing})
    chosen: list[Condition] = []
    left = list(passing)
    while failing and left and len(chosen) < MOST_CONDITIONS:
        fitting = ((c, list(filter(c.fits, left))) for c in _conditions(failing, left))
        telling = [
            (condition, kept)
            for condition, kept in fitting
            if _is_telling(condition, unlike, len(kept), len(left), is_first=not chosen)
        ]
        if not telling:
            break
        best, left = min(telling, key=lambda pair: (pair[0].is_last_resort, len(pair[1])))
        chosen.append(best)
    # A later condition may have made an earlier one idle.
    for condition in list(chosen):
        others = [other for other in chosen if other is not condition]
        if sum(all(other.fits(call) for other in others) for call in passing) == len(left):
            chosen = others
    return [f"only {condition.text}" for condition in chosen]
