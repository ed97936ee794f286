"""Matrix products as real kernels compute them, and operands that try their error bound."""

import numpy as np

from conformance.numerics.bounded import Bounded
from conformance.numerics.tolerances import compare


def _terms(a, b, dtype=np.float32):
    """With the axis of the sum first."""
    return a.T.astype(dtype)[:, :, None] * b.astype(dtype)[:, None, :]


def _added(terms, dtype=np.float32):
    total = np.zeros(terms.shape[1:], dtype)
    for term in terms:
        total = (total + term).astype(dtype)
    return total


def running_sum(a, b, dtype=np.float32):
    return _added(_terms(a, b), dtype)


def _in_parts(a, b, length):
    terms = _terms(a, b)
    return _added(np.array([_added(terms[k : k + length]) for k in range(0, len(terms), length)]))


SOUND = {
    "forwards": running_sum,
    "backwards": lambda a, b: _added(_terms(a, b)[::-1]),
    "largest-first": lambda a, b: _added(np.sort(_terms(a, b), 0)[::-1]),
    "blocked": lambda a, b: _in_parts(a, b, 32),
    "split-k": lambda a, b: _in_parts(a, b, -(-len(b) // 4)),
    "fused": lambda a, b: _added(_terms(a, b, np.float64)),
}


def _with_an_outlier(random, shape):
    values = random.uniform(0.5, 1.5, shape)
    values[:, 0] = 4096
    return values


def _probabilities(random, shape):
    weights = np.exp(4 * random.standard_normal(shape))
    return weights / weights.sum(1, keepdims=True)


# Each draws rows along which the terms lie.
OPERANDS = {
    "normal": lambda random, shape: random.standard_normal(shape),
    "positive": lambda random, shape: random.uniform(0, 1, shape),
    "constant": lambda random, shape: np.broadcast_to(random.uniform(0, 1, (shape[0], 1)), shape),
    "nearly-constant": lambda random, shape: random.normal(0.1, 1e-6, shape),
    "periodic": lambda random, shape: random.uniform(0, 1, shape)[:, np.arange(shape[1]) % 16],
    "outlier": _with_an_outlier,
    "probabilities": _probabilities,
}


def operands(kind, depth, dtype=np.float32, width=8):
    random = np.random.RandomState(depth)
    a, b = (OPERANDS[kind](random, (width, depth)).astype(dtype) for _ in range(2))
    return a, b.T


def in_tf32(values):
    """Rounded to 10 bits of fraction."""
    return ((values.view(np.int32) + 0x1000) & ~0x1FFF).view(np.float32)


def allowance_used(found, a, b):
    """It raises `Mismatch` if that is more than all."""
    return compare(found, (Bounded.exact(a) @ Bounded.exact(b)).stored().expected())
