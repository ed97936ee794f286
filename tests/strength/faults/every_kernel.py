"""Faults that are planted in each kernel of each declared operator."""

import numpy as np

from conformance.operators import SUBJECTS
from spec_ref.kernels.host import OracleKernels
from spec_ref.kernels.operators import OPERATORS
from tests.strength.faults import caught_by


def first(results):
    return results[0] if isinstance(results, tuple) else results


def spoil(results):
    """The last element of the first result."""
    values = first(results)
    values.flat[-1] = 0 if abs(values.flat[-1]) > 1 else 3
    return results


def slightly_off(kernels, run, *arguments):
    """Its float32 results are too large by 1 part in 1,000."""
    results = run(*arguments)
    if first(results).dtype == np.float32:
        first(results)[...] *= 1 + 1e-3
    return results


def last_element(kernels, run, *arguments):
    """Its last element is wrong."""
    return spoil(run(*arguments))


def overwrites_input(kernels, run, *arguments):
    """It overwrites its first operand."""
    results = run(*arguments)
    arguments[0][...] = 1
    return results


def remembers(kernels, run, *arguments):
    """It gives the first result that it had for these shapes."""
    results = run(*arguments)
    key = (first(results).shape, first(results).dtype, arguments[0].shape)
    first(results)[...] = (
        vars(kernels).setdefault("results", {}).setdefault(key, first(results).copy())
    )
    return results


def fails_on_zeros(kernels, run, *arguments):
    """It is wrong where the first operand has several zeros."""
    results = run(*arguments)
    is_hit = arguments[0].size and np.mean(arguments[0] == 0) > 0.3
    return spoil(results) if is_hit else results


SWEEPS = {
    slightly_off: "options",
    last_element: "options",
    overwrites_input: "options",
    remembers: "sequences",
    fails_on_zeros: "specials",
}


def with_fault(name, fault):
    def kernel(self, *arguments):
        return fault(self, getattr(OracleKernels(), name), *arguments)

    title = f"{name}_{fault.__name__}".title().replace("_", "")
    return type(title, (OracleKernels,), {name: kernel, "__doc__": f"{name}: {fault.__doc__}"})


for operator in OPERATORS.values():
    if operator.is_random:
        continue
    layer = next(s for s in SUBJECTS.values() if s.operator is operator and s.space and not s.brief)
    for kernel in operator.kernels:
        for fault, sweep in SWEEPS.items():
            direction = "-backward" * (kernel is operator.backward)
            caught_by(f"{layer.chapter}.sweep-{sweep}{direction}")(with_fault(kernel.name, fault))
