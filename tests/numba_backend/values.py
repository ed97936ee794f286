"""Inputs for the Numba kernels' tests."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import spec_ref as flow

DTYPES = ["float16", "float32", "float64"]
RANDOM = np.random.RandomState(0)

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
dtypes = st.sampled_from(DTYPES)


def there(values, **options):
    return flow.tensor(values, device="numba", **options)


def normal(shape, dtype):
    return (RANDOM.standard_normal(shape) + 1).astype(dtype)
