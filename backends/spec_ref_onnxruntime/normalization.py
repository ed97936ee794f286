"""The graphs of the two norms, on ``(N, C, L)``."""

from __future__ import annotations

import numpy as np

from spec_ref_onnxruntime.graph import Value, multiple, op

Pair = tuple[np.ndarray, np.ndarray]


def affine(x: np.ndarray, weight: np.ndarray | None, bias: np.ndarray | None) -> Pair:
    """ONNX's norms require both."""
    return (
        np.ones(x.shape[1], x.dtype) if weight is None else weight,
        np.zeros(x.shape[1], x.dtype) if bias is None else bias,
    )


def by_plane(x: Value, parameters: Pair, eps: float) -> Value:
    return op("InstanceNormalization", x, *parameters, epsilon=float(eps))


def by_buffers(x: Value, parameters: Pair, buffers: Pair, eps: float) -> Value:
    return op("BatchNormalization", x, *parameters, *buffers, epsilon=float(eps))


def by_batch(x: Value, parameters: Pair, eps: float) -> tuple[Value, Value, Value]:
    """The result, and each channel's mean and biased variance."""
    wide = [x.graph.constant(parameter).widened() for parameter in parameters]
    # ONNX would blend in the biased variance. With no momentum it gives the batch's own statistics.
    # It updates the two in place, so they cannot be constants.
    buffers = [x.graph.input(np.zeros(len(p), wide[0].dtype)) for p in parameters]
    y, mean, variance = multiple(
        "BatchNormalization",
        3,
        *(x.widened(), *wide, *buffers),
        epsilon=float(eps),
        momentum=0.0,
        training_mode=1,
    )
    return y.cast(x.dtype), mean, variance


def mean_moments_of_planes(x: Value) -> tuple[Value, Value]:
    """For each channel, the mean over the batch of its planes' means and biased variances."""
    x = x.widened()
    means = op("ReduceMean", x, [2])
    centred = x - means
    variances = op("ReduceMean", centred * centred, [2])
    mean, variance = (op("ReduceMean", m, [0, 2], keepdims=0) for m in (means, variances))
    return mean, variance


def blended(
    buffers: Pair, moments: tuple[Value, Value], count: int, momentum: float
) -> list[Value]:
    """The new running mean and variance, from the moments of `count` values."""
    mean, variance = moments
    unbiased = variance * (count / (count - 1) if count > 1 else np.nan)
    return [
        (new.graph.input(old).widened() * (1 - momentum) + new * momentum).cast(old.dtype)
        for old, new in zip(buffers, (mean, unbiased), strict=True)
    ]
