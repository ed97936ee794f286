"""Group, layer and RMS normalisation of ``x`` with shape ``(N, C, L)``, each sample on its own."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels.operators import operator
from spec_ref.kernels.summation import pairwise_sum


def _row_mean(rows: np.ndarray) -> np.ndarray:
    return pairwise_sum(rows, (1,))[:, None] / rows.shape[1]


@operator(sharding="rows", promotes=True)
def group_norm(
    x: np.ndarray,
    weight: np.ndarray | None,
    bias: np.ndarray | None,
    groups: int,
    eps: float,
    centred: bool,
) -> tuple[np.ndarray, Any]:
    """Normalise each row of `x`, which is ``(N, C, L)``, to `y` of that shape and `saved`.

    A row is the ``n = C / groups * L`` values in one group of one sample's adjacent channels.
    LayerNorm and the RMS norms have ``groups = 1`` and ``L = 1``, so `x` is then ``N`` plain rows.

    ``y = (x - mean) / sqrt(variance + eps) * weight + bias``, where ``variance`` is the row's mean
    of ``(x - mean)**2``. If not `centred`, ``mean`` is 0, which gives the RMS norm. `weight` and
    `bias` are ``(C,)``. Either may be None, and then counts as 1 or as 0.
    """
    rows = x.reshape(x.shape[0] * groups, -1)
    if centred:
        rows = rows - _row_mean(rows)
    deviation = np.sqrt(_row_mean(np.square(rows)) + eps)
    normalized = (rows / deviation).reshape(x.shape)
    y = normalized.copy() if weight is None else normalized * weight[:, None]
    return (y if bias is None else y + bias[:, None]), (normalized, deviation)


@group_norm.gradient(of=("x", "weight", "bias"))
def group_norm_backward(
    dy: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray | None,
    saved: Any,
    groups: int,
    centred: bool,
    parameter_gradients: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give `dx`, shaped like `dy` and `x`; and `dweight` and `dbias`, which are ``(C,)``.

    With ``deviation = sqrt(variance + eps)`` and ``z = (x - mean) / deviation`` as they were in the
    forward call:

    - ``dweight = sum(dy * z)`` and ``dbias = sum(dy)``, over the channel's ``N * L`` values.
    - With ``g = dy * weight`` and means over the row, ``dx = (g - mean(g) - z * mean(g * z)) /
      deviation``. If not `centred`, leave out ``mean(g)``.
    """
    (normalized, deviation), as_rows = saved, (x.shape[0] * groups, -1)
    dweight, dbias = pairwise_sum(dy * normalized, (0, 2)), pairwise_sum(dy, (0, 2))
    g = (dy if weight is None else dy * weight[:, None]).reshape(as_rows)
    z = normalized.reshape(as_rows)
    along_statistics = z * _row_mean(g * z)
    if centred:
        along_statistics = along_statistics + _row_mean(g)
    return ((g - along_statistics) / deviation).reshape(x.shape), dweight, dbias
