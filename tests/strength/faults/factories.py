"""Faults of the functions that make tensors."""

import numpy as np

import spec_ref as flow
from tests.strength.faults import caught_by


@caught_by("factory.long", path="arange")
def arange_by_running_sum(start, end, step, **options):
    """arange adds its step again and again."""
    steps = np.full(len(flow.arange(start, end, step)), step, np.float32)
    return flow.tensor(np.cumsum(steps) - steps + start, **options)


@caught_by("factory.linspace", path="linspace")
def linspace_without_end(start, end, steps, **options):
    """linspace stops short of its end."""
    return flow.linspace(start, end, steps + 1, **options)[:-1]


@caught_by("factory.full", path="full")
def full_through_float(size, fill_value, dtype=None, **options):
    """An integer passes through float64."""
    return flow.full(size, float(fill_value), dtype or flow.tensor(fill_value).dtype, **options)


@caught_by("factory.like", path="zeros_like")
def zeros_by_product(input):
    """zeros_like multiplies by 0, which keeps NaN."""
    return input.detach() * 0


@caught_by("factory.shared-memory", path="from_numpy")
def transposed_array_copied(array):
    """from_numpy copies an array that is not contiguous."""
    return flow.from_numpy(np.ascontiguousarray(array))
