"""The product floor: how long the device takes for a product within a large matrix product."""

from __future__ import annotations

import operator
from functools import partial

import numpy as np

from conformance.harness.kernel_calls import has_own, kernels_of
from conformance.harness.kit import Kit
from conformance.timing.contestant import sampled
from conformance.timing.estimates import Estimate, estimate

MATRIX_SIDES, MATRIX_SECONDS = (256, 512, 1024, 2048, 4096, 8192), 0.01


def can_multiply(kit: Kit) -> bool:
    """Whether the product floor can be measured."""
    kernels = kernels_of(kit.backend)
    is_there = kernels is None or has_own(kernels, "matmul")
    return kit.backend.uses_host_memory() or (
        is_there and kit.backend.supports("matmul", kit.dtype)
    )


def product_floor(kit: Kit, dtype: str) -> Estimate:
    """In seconds. On the host it is float32 BLAS, so a backend gains nothing by a slow matmul."""
    on_host = kit.backend.uses_host_memory()
    for side in MATRIX_SIDES:
        values = np.ones((side, side), "float32" if on_host else dtype)
        matrix = values if on_host else kit.uploaded(values)
        _, seconds = sampled(partial(operator.matmul, matrix, matrix), kit.synchronize)
        if min(seconds) > MATRIX_SECONDS:
            break
    return estimate([each / side**3 for each in seconds])
