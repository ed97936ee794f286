"""Resampling of ``(N, C, *spatial)``: one sparse matrix per axis; the gradient is its transpose."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from spec_ref.kernels.operators import operator
from spec_ref.kernels.rounding import ieee, wide
from spec_ref.kernels.summation import product

CUBIC_SHARPNESS = -0.75
# What building a mode's matrix takes at its peak, in bytes for each output.
TABLE_BYTES = {"nearest": 40, "linear": 72, "cubic": 172, "area": 56}


class Axis(NamedTuple):
    """How one spatial axis is resampled. Output ``j`` is a weighted sum of inputs, its taps.

    Let ``step`` be ``1 / scale``, or ``source / target`` if `scale` is None. The position ``p`` is
    ``(j + 0.5) * step - 0.5``; or with `align_corners`, ``j * (source - 1) / max(target - 1, 1)``.
    Both are computed in float64.

    - nearest: a copy of input ``j * source // target`` if `scale` is None, and else of input
      ``floor(float32(j * step))``.
    - linear: with ``p`` raised to at least 0, inputs ``i = floor(p)`` and ``floor(p) + 1``, each
      with the weight ``1 - abs(p - i)``.
    - cubic: inputs ``i`` from ``floor(p) - 1`` to ``floor(p) + 2``. With ``d = abs(p - i)``, the
      weight is ``1.25 * d**3 - 2.25 * d**2 + 1`` up to ``d = 1``, and beyond that
      ``-0.75 * (d - 1) * (d - 2)**2``.
    - area: the mean of the inputs from ``j * source // target`` up to, but without,
      ``ceil((j + 1) * source / target)``.

    An index outside the axis moves to its nearer end, and keeps its weight. A tap whose weight is 0
    still spreads NaN.
    """

    mode: str
    """``"nearest"``, ``"linear"``, ``"cubic"`` or ``"area"``. It is the same for each axis."""
    source: int
    """The input's length."""
    target: int
    """The output's length."""
    scale: float | None = None
    """The caller's factor if it sets the step, or None if the two lengths do."""
    align_corners: bool = False
    """The first and last outputs lie on the first and last inputs. Only for linear and cubic."""

    @property
    def step(self) -> float:
        """How many inputs apart the outputs lie, without aligned corners."""
        return self.source / self.target if self.scale is None else 1 / self.scale


def is_copy(axes: Sequence[Axis]) -> bool:
    """OneFlow's CPU kernels copy a 3D or 4D input whose lengths all stay the same.

    A device may do that, or follow the formula as `forward` and `backward` do.
    """
    return len(axes) < 3 and all(axis.source == axis.target for axis in axes)


def require_memory(size: int) -> None:
    """Raise MemoryError now, not after gigabytes of work. Untouched memory costs nothing."""
    np.empty(size, np.uint8)


def positions(axis: Axis) -> np.ndarray:
    """Where each output lies among the inputs, for the linear and cubic modes."""
    j = np.arange(axis.target)
    if axis.align_corners:
        return j * (axis.source - 1) / max(axis.target - 1, 1)
    return (j + 0.5) * axis.step - 0.5


def matrix(axis: Axis) -> sparse.csr_array:
    """The ``(target, source)`` weights.

    Zero weights and repeated columns stay as entries: each is a tap, and NaN spreads through it.
    """
    require_memory(TABLE_BYTES[axis.mode] * axis.target)
    counts, columns, weights = _TAPS[axis.mode](axis)
    starts = np.concatenate([[0], np.cumsum(np.broadcast_to(counts, axis.target))])
    columns = np.clip(columns, 0, axis.source - 1).astype(np.int64)
    return sparse.csr_array(
        (weights.ravel(), columns.ravel(), starts), shape=(axis.target, axis.source)
    )


# The taps of each output: how many there are, their input indices, and their weights.
Taps = tuple["int | np.ndarray", np.ndarray, np.ndarray]


def _nearest(axis: Axis) -> Taps:
    j = np.arange(axis.target, dtype=np.int64)
    if axis.scale is None:
        columns = j * axis.source // axis.target
    else:
        # Rounding to float32 lifts 24.999999999999996 to the 25 that was meant
        # (as oneflow/user/kernels/upsample_kernel.h does).
        columns = np.floor((j * axis.step).astype(np.float32)).astype(np.int64)
    return 1, columns, np.ones(axis.target)


def _linear(axis: Axis) -> Taps:
    position = np.maximum(positions(axis), 0)[:, None]
    columns = np.floor(position) + np.array([0, 1])
    return 2, columns, 1 - np.abs(position - columns)


def _cubic(axis: Axis) -> Taps:
    position = positions(axis)[:, None]
    columns = np.floor(position) + np.array([-1, 0, 1, 2])
    a, d = CUBIC_SHARPNESS, np.abs(position - columns)
    # Keys' kernel, factored so that the weights keep their sign and precision near d = 1 and 2.
    inner = (d - 1) * ((a + 2) * d**2 - d - 1)
    outer = a * (d - 1) * (d - 2) ** 2
    return 4, columns, np.where(d <= 1, inner, outer)


def _area(axis: Axis) -> Taps:
    j = np.arange(axis.target, dtype=np.int64)
    first = j * axis.source // axis.target
    counts = -(-(j + 1) * axis.source // axis.target) - first
    starts = np.cumsum(counts) - counts
    columns = np.repeat(first - starts, counts) + np.arange(counts.sum())
    return counts, columns, np.repeat(1 / counts, counts)


_TAPS = {"nearest": _nearest, "linear": _linear, "cubic": _cubic, "area": _area}


def apply_matrices(values: np.ndarray, matrices: Sequence[sparse.sparray]) -> np.ndarray:
    """Multiply each spatial axis of `values` by its matrix.

    Axes that grow come last, so that no step is larger than both the input and the output.
    """
    steps = enumerate(matrices, start=2)
    for dimension, weights in sorted(steps, key=lambda step: step[1].shape[0] > step[1].shape[1]):
        lines = np.moveaxis(values, dimension, 0)
        mixed = product(weights.tocsr(), lines.reshape(len(lines), -1))
        values = np.moveaxis(mixed.reshape(-1, *lines.shape[1:]), 0, dimension)
    return values


@ieee
def forward(x: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    elements = math.prod(x.shape[:2]) * math.prod(axis.target for axis in axes)
    # Sums are held in float64 beside the output.
    require_memory(elements * (x.itemsize + (0 if axes[0].mode == "nearest" else 8)))
    matrices = [matrix(axis) for axis in axes]
    if axes[0].mode == "nearest":
        # A selection, not a sum, which would turn -0.0 into 0.0.
        return np.ascontiguousarray(x[(..., *np.ix_(*(m.indices for m in matrices)))])
    if x.dtype.kind == "i":
        return _truncated_mean(x, matrices)
    return apply_matrices(wide(x), matrices).astype(x.dtype, order="C")


def _truncated_mean(x: np.ndarray, matrices: Sequence[sparse.csr_array]) -> np.ndarray:
    """Area on integers. Summing first keeps the mean of three 1s from truncating to 0."""
    windows = [m.sign() for m in matrices]
    sums = apply_matrices(wide(x), windows)
    counts = apply_matrices(np.ones((1, 1, *x.shape[2:])), windows)
    return (sums / counts).astype(x.dtype, order="C")


@ieee
def backward(dy: np.ndarray, axes: Sequence[Axis]) -> np.ndarray:
    return apply_matrices(wide(dy), [matrix(axis).T for axis in axes]).astype(dy.dtype, order="C")


def _no_output(x: Any, axes: Sequence[Axis]) -> np.ndarray:
    return np.empty((*x.shape[:2], *(axis.target for axis in axes)), x.dtype)


@operator("resample", sharding="rows", empty=_no_output, rounds_itself=True)
def resample_forward(x: np.ndarray, axes: tuple[Axis, ...]) -> np.ndarray:
    """Resample `x`, which is ``(N, C, *sources)``, to `y`, which is ``(N, C, *targets)``.

    `axes` has an entry for each of the one to three spatial axes, which may be done in any order.
    If there are one or two, and no length changes, a copy of `x` is also right.

    For the mode area, `x` and `y` may be int32. The sum over an output's whole window is then
    divided once, and truncated towards 0.
    """
    return x.copy() if is_copy(axes) else forward(x, axes)


@resample_forward.gradient()
def resample_backward(dy: np.ndarray, axes: tuple[Axis, ...]) -> np.ndarray:
    """From `dy`, which is ``(N, C, *targets)``, give `dx`, which is ``(N, C, *sources)``.

    It is the forward kernel's transpose: each input gets the sum, over the taps that read it, of
    the weight times that output's `dy`. If the forward kernel copies, so must this.
    """
    return dy.copy() if is_copy(axes) else backward(dy, axes)
