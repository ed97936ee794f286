"""Instance norm of ``(N, C, L)``. float16 and bfloat16 are computed in float32."""

from __future__ import annotations

import numpy as np

from spec_ref.kernels.instance_norm import RunningStatistics

Saved = tuple[np.ndarray, np.ndarray, bool]


def over_batch(per_plane: np.ndarray) -> np.ndarray:
    """NumPy adds in pairs only along a contiguous axis. A running sum would drift."""
    return np.ascontiguousarray(per_plane[..., 0].T, np.float64).sum(axis=1)


def instance_norm_forward(
    x: np.ndarray,
    weight: np.ndarray | None,
    bias: np.ndarray | None,
    eps: float,
    running: RunningStatistics | None,
) -> tuple[np.ndarray, Saved]:
    working = np.promote_types(x.dtype, np.float32)
    if running is not None and running.frozen:
        centred = np.subtract(x, running.mean[:, None], dtype=working)
        variance = running.variance[:, None].astype(working)
    else:
        # The variance is taken about the mean. One pass over x and its squares would cancel.
        mean = x.mean(axis=2, keepdims=True, dtype=working)
        centred = x - mean
        variance = np.square(centred).mean(axis=2, keepdims=True)
        if running is not None:
            unbiased = variance * (x.shape[2] / (x.shape[2] - 1))
            for buffer, new in ((running.mean, mean), (running.variance, unbiased)):
                of_batch = over_batch(new) / len(x)
                buffer[...] = buffer + running.momentum * (of_batch - buffer)

    inverse_deviation = 1 / np.sqrt(variance + eps)
    normalized = np.multiply(centred, inverse_deviation, out=centred)
    y = normalized.copy() if weight is None else normalized * weight[:, None]
    if bias is not None:
        y += bias[:, None]
    is_frozen = running is not None and running.frozen
    return y.astype(x.dtype, copy=False), (normalized, inverse_deviation, is_frozen)


def instance_norm_backward(
    dy: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray | None,
    saved: Saved,
    parameter_gradients: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    normalized, inverse_deviation, is_frozen = saved
    dx = dy.astype(normalized.dtype)
    plain_sum, weighted_sum = (terms.sum(axis=2, keepdims=True) for terms in (dx, dx * normalized))
    if not is_frozen:
        dx -= plain_sum / x.shape[2]
        dx -= normalized * (weighted_sum / x.shape[2])
    dx *= inverse_deviation if weight is None else inverse_deviation * weight[:, None]
    dweight, dbias = over_batch(weighted_sum), over_batch(plain_sum)
    return dx.astype(x.dtype, copy=False), dweight.astype(x.dtype), dbias.astype(x.dtype)
