"""What is drawn: points of a layer's space, values and steps. All are legal, and all shrink."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from conformance.corpus.programs import Program, is_replayable
from conformance.harness.runs import Step, steps_of
from conformance.model.layer_spec import LayerSpec
from conformance.model.spaces import FINITE, Extent, Noise, Point, Sample, Space
from conformance.numerics.layouts import VIEWS
from conformance.sweeps import points
from conformance.sweeps.values import TERMS, Repeating, special_ways

Draw = Callable[[st.SearchStrategy[Any]], Any]
Kind = Callable[[Draw, Space, str], list[Point]]

BETWEEN_CALLS: list[list[Step]] = [
    [],
    [{"do": "backward"}],
    *([{"do": "mode", "training": training}] for training in (False, True)),
    *([{"do": "replace", "by": way}] for way in ("state_dict", "copy")),
]
MOST_ELEMENTS, MOST_CALLS = 20_000, 4
LAYOUTS = st.one_of(st.just("dense"), st.sampled_from(VIEWS))
SEEDS = st.integers(0, 2**16)
# Kernels change course at multiples of their vector, warp and tile sizes.
NEAR_MULTIPLES = st.builds(
    lambda count, unit, offset: count * unit + offset,
    st.integers(1, 9),
    st.sampled_from([4, 8, 16, 32, 64, 128, 256, 1024, 4096]),
    st.sampled_from([0, 1, -1, 2, -2]),
)
LENGTHS = st.one_of(st.integers(1, 8), st.integers(9, 70), st.integers(1, 300), NEAR_MULTIPLES)


def _any_options(draw: Draw, space: Space, variant: str) -> Point:
    options = {
        name: draw(st.sampled_from(values))
        for name, values in space.options(variant, nearby=draw(st.booleans())).items()
    }
    for name, (low, high) in space.intervals.items():
        if name in options and draw(st.booleans()):
            options[name] = draw(st.floats(low, high))
    return space.usual(variant, aligned=draw(st.booleans())) | options


def _plain_extents(space: Space, variant: str) -> dict[str, Extent]:
    return {name: extent for name, extent in space.extents(variant).items() if not extent.costly}


def _anywhere(draw: Draw, space: Space, variant: str) -> Point:
    """The extents share the room, in any order. One that is usually unused mostly stays so."""
    point, extents = _any_options(draw, space, variant), _plain_extents(space, variant)
    # Hypothesis favours the order that it is given, and kernels depend most on the last axes.
    for name in draw(st.permutations(list(extents)[::-1])):
        if extents[name].odd or draw(st.integers(0, 7)) == 7:
            room = MOST_ELEMENTS // math.prod(
                point[other] or 1 for other in extents if other != name
            )
            point[name] = (draw(LENGTHS) - 1) % max(min(room, 2 * extents[name].most), 1) + 1
    return point


# Each of these draws the points of one program.


def _wandering(draw: Draw, space: Space, variant: str) -> list[Point]:
    visited = [_anywhere(draw, space, variant)]
    while len(visited) < MOST_CALLS and draw(st.booleans()):
        near = [visited[-1], *points.neighbours(space, variant, visited[-1])]
        visited.append(
            draw(st.sampled_from(near)) if draw(st.booleans()) else _anywhere(draw, space, variant)
        )
    return visited


def _one_large_extent(draw: Draw, space: Space, variant: str) -> list[Point]:
    if not (extents := _plain_extents(space, variant)):
        return _wandering(draw, space, variant)
    name = draw(st.sampled_from(list(extents)))
    powers = points.powers(extents[name])
    length = draw(st.sampled_from(powers + powers[-3:] * 2)) + draw(st.sampled_from([1, 0, -1, 7]))
    some = [_any_options(draw, space, variant), *_most_of(draw, points.each_option(space, variant))]
    return [point | {name: length} for point in some]


def _around_a_fast_path(draw: Draw, space: Space, variant: str) -> list[Point]:
    centre = points.fast_path(space, variant, draw(st.sampled_from(list(space.fast_paths))))
    return _most_of(draw, [centre, *points.neighbours(space, variant, centre, lengths=False)])


def _one_change_at_a_time(draw: Draw, space: Space, variant: str) -> list[Point]:
    first = draw(st.sampled_from(points.pairwise(space, variant)))
    return _most_of(draw, [first, *points.neighbours(space, variant, first, lengths=False)])


def _searched(draw: Draw, space: Space, variant: str) -> list[Point]:
    usual = space.usual(variant)
    found = [usual | change for change in space.searched(usual)] if space.searched else []
    return [draw(st.sampled_from(found)) for _ in range(MOST_CALLS)] if found else [usual]


def _long_sum(draw: Draw, space: Space, variant: str) -> list[Point]:
    return [space.usual(variant) | draw(st.sampled_from(space.long_sums_of(variant)))]


def _most_of(draw: Draw, some: list[Point]) -> list[Point]:
    """Each has its own choice to stay, which lets the shrinker drop any one of them."""
    return [point for point in some if draw(st.integers(0, 7))] or some[:1]


def _sample(draw: Draw, space: Space, point: Point, dtype: str) -> Sample:
    """From a seed, since drawing each element would leave no time for shapes."""
    mean, spread = draw(st.sampled_from([0, 1, -3, 50])), draw(st.sampled_from([1, 0.01, 20, 0]))
    noise = Noise(np.random.RandomState(draw(SEEDS)), dtype, mean, spread)
    sample = space.build(point, noise)
    if draw(st.integers(0, 2)) == 2 and (ways := special_ways(space, sample)):
        return draw(st.sampled_from(ways))(noise)
    return sample


def _manner(draw: Draw, layer: LayerSpec) -> dict[str, Any]:
    call = {"layout": draw(LAYOUTS)}
    if layer.has_gradient and draw(st.integers(0, 2)):
        special = {"special": draw(st.sampled_from(FINITE))} if draw(st.integers(0, 5)) == 5 else {}
        call |= {
            "dy": {"seed": draw(SEEDS), **special},
            "dy_layout": draw(LAYOUTS),
            "twice": draw(st.booleans()),
        }
    return call


def kinds_of_program(layer: LayerSpec, variant: str, dtype: str) -> list[Kind]:
    """Those that its space allows. The corpus has the sweeps, so about half go elsewhere."""
    space = layer.space
    assert space is not None
    kinds: list[Kind] = [*[_wandering, _one_large_extent] * 2, *[_wandering] * 3]
    kinds += [*[_around_a_fast_path] * bool(space.fast_paths), _one_change_at_a_time]
    kinds += [_searched] * bool(space.searched)
    kinds += [_long_sum] * (dtype == "float64" and bool(space.long_sums_of(variant)))
    return kinds if layer.computes else kinds[:2]


@st.composite
def programs(draw: Draw, layer: LayerSpec, variant: str, dtypes: Sequence[str]) -> Program:
    space, dtype = layer.space, draw(st.sampled_from(dtypes))
    assert space is not None
    kind = draw(st.sampled_from(kinds_of_program(layer, variant, dtype)))

    program: Program = {}
    options = ""
    for point in kind(draw, space, variant):
        if kind is _long_sum:
            sample = space.build(point, Repeating(np.random.RandomState(0), dtype))
            manner = {"dy": {"fill": TERMS}} if layer.has_gradient else {}
        else:
            sample, manner = _sample(draw, space, point, dtype), _manner(draw, layer)
        steps = list(steps_of(sample, **manner))
        if not program:
            program = {
                "class": layer.class_name,
                "dtype": dtype,
                "options": sample.options,
                "steps": steps,
            }
            assume(is_replayable(program))
        else:
            # The text of the options tells them apart, unless there is an array among them.
            is_plain = not sample.operands().keys() & sample.options.keys()
            if layer.computes and is_plain and repr(sample.options) == options:
                steps = [*draw(st.sampled_from(BETWEEN_CALLS)), steps[-1]]
            else:
                steps.insert(0, {"do": "remake", "options": sample.options})
            longer = program | {"steps": program["steps"] + steps}
            if not is_replayable(longer):
                break
            program = longer
        options = repr(sample.options)
    return program
