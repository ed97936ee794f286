"""Faults of generators and random tensors."""

import numpy as np

import spec_ref as flow
from tests.strength.faults import caught_by


@caught_by("sampling.below-one", path="rand")
def rounds_up_to_one(*shape, dtype=None, **options):
    """It draws in float32, and rounds to the nearest value of the dtype."""
    return flow.rand(*shape, **options).to(dtype)


@caught_by("sampling.normal", path="randn")
def sum_of_three(*shape, **options):
    """It adds three uniform draws, which has the right variance but no tails."""
    return 2 * sum(flow.rand(*shape, **options) for _ in range(3)) - 3


@caught_by("sampling.normal-numbers", path="normal")
def std_for_variance(mean, std, size, **options):
    """It takes std for the variance."""
    return flow.normal(mean, std**0.5, size, **options)


@caught_by("sampling.integers", path="randint")
def high_included(*arguments, **options):
    """It can draw high itself."""
    *low, high, size = arguments
    return flow.randint(*low, high + 1, size, **options)


@caught_by("sampling.permutation", path="randperm")
def only_rotations(n, **options):
    """It only rotates the integers."""
    return flow.tensor(np.roll(np.arange(n), flow.randint(n + 1, ()).item()), **options)


@caught_by("sampling.generator", path="rand")
def generator_ignored(*shape, generator=None, **options):
    """It always draws from the default generator."""
    return flow.rand(*shape, **options)


@caught_by("sampling.independence", path="randn")
def rows_repeat(shape, **options):
    """The second half of the rows repeats the first."""
    return flow.randn(shape[0] // 2, *shape[1:], **options).repeat(2, 1)


@caught_by("sampling.resume", path="set_rng_state")
def only_the_seed_restored(state):
    """It goes back to the seed, not to the state."""
    flow.manual_seed(flow.initial_seed())
