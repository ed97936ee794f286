"""What all that draws random numbers has in common."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.numerics.checks import holds


@contextmanager
def reseeding(kit: Kit) -> Iterator[None]:
    """The block's seeds do not outlast it."""
    try:
        yield
    finally:
        kit.flow.seed()


def own_generator(kit: Kit, seed: int) -> Any:
    generator = kit.flow.Generator(kit.device)
    generator.manual_seed(seed)
    return generator


def require_repeatable(kit: Kit, draw: Callable[[], Any]) -> None:
    """`draw` gives a tensor with enough entropy that two never agree by chance."""
    with reseeding(kit):
        runs = []
        for seed in (11, 12, 11):
            kit.flow.manual_seed(seed)
            runs.append([kit.host(draw()), kit.host(draw())])
    first, other, again = runs
    holds(np.array_equal(first, again), "the same draws after the same manual_seed")
    holds(not np.array_equal(first[0], first[1]), "other values from each call")
    holds(not np.array_equal(first[0], other[0]), "other values after another seed")


def require_own_generator(kit: Kit, draw: Callable[[Any], Any]) -> None:
    """``draw(generator)`` follows that generator alone. With None it follows the default one."""
    with reseeding(kit):
        runs = []
        for default, own in ((1, 5), (2, 5), (1, 6)):
            kit.flow.manual_seed(default)
            generator = own_generator(kit, own)
            runs.append([kit.host(draw(generator)), kit.host(draw(generator))])
        after = kit.host(draw(None))
        kit.flow.manual_seed(1)
        holds(np.array_equal(after, kit.host(draw(None))), "a default generator that has not moved")
    first, again, other = runs
    holds(np.array_equal(first, again), "the same draws from generators with one seed")
    holds(not np.array_equal(first[0], first[1]), "other values from each call with one generator")
    holds(not np.array_equal(first[0], other[0]), "other values from a generator with another seed")
