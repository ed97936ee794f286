"""What the declaration of CTCLoss cannot say."""

from __future__ import annotations

import itertools
from math import log

import numpy as np

from conformance.clauses.loss import unless_refused
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.numerics.tolerances import Expected

clause = Chapter("ctc-loss", ["CTCLoss"], vectors=False)


def _longs(kit: Kit, values: object) -> object:
    return kit.input(np.array(values, np.int64))


@clause("all-paths", "forward")
def all_paths(kit: Kit) -> None:
    """A loss is what trying every path gives, also where some classes have a score of -inf."""
    steps, targets = 5, [(1, 2, 2), (2, 1, 2), (1,), ()]
    x = kit.array(np.log(kit.random.dirichlet(np.ones(3), (steps, len(targets)))))
    x[0, :, 2] = x[1, 0, 0] = -np.inf
    due = np.zeros(len(targets))
    for path in itertools.product(range(3), repeat=steps):
        if (spelt := tuple(c for c, _ in itertools.groupby(path) if c)) in targets:
            place = targets.index(spelt)
            due[place] += np.exp(x[range(steps), place, path].sum(dtype=float))
    integers = [sum(targets, ()), [steps] * len(targets), list(map(len, targets))]
    y = kit.run(kit.make(reduction="none"), kit.input(x), *(_longs(kit, v) for v in integers))
    kit.expect(y, Expected(-np.log(due), 1e-5 * (1 - np.log(due))))


@clause("plain-lengths", "forward")
def plain_lengths(kit: Kit) -> None:
    """The lengths may be tuples, or else those give an exception."""
    x = kit.input(kit.array(np.full((2, 1, 2), -1)))
    with unless_refused(TypeError):
        kit.expect(
            kit.run(kit.make(), x, _longs(kit, [[1]]), (2,), (1,)), Expected(2 - log(3), 1e-5)
        )


@clause("unbatched", "forward")
def unbatched(kit: Kit) -> None:
    """One sequence without a batch axis has a loss without one, or else gives an exception."""
    operands = kit.input([[-1, -1]] * 2), *(_longs(kit, values) for values in ([1], 2, 1))
    with unless_refused():
        kit.expect(kit.run(kit.make(reduction="none"), *operands), Expected(2 - log(3), 1e-5))
