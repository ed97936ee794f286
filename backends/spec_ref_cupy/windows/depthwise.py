"""Convolutions with one input and one output channel in each group, which need no columns."""

from __future__ import annotations

import math
from collections.abc import Callable

import cupy
import numpy as np

from spec_ref_cupy import memory, strided, sums
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.launcher import (
    BLOCK,
    EACH_FLOAT,
    GATHERING,
    Launch,
    ceil_div,
    declare,
    group_each,
    thread_each,
)
from spec_ref_cupy.tuning import planner
from spec_ref_cupy.windows import small_windows, unfolding
from spec_ref_cupy.windows.unfolding import BUNDLE, Geometry
from spec_ref_cupy.windows.volumes import Shape

# Of a thread that sums a weight's gradient. Fewer would not pay for adding up the threads.
TERMS_PER_THREAD = 64

weight_gradients = declare(unfolding.FILE, "depthwise_weight_gradient", EACH_FLOAT, GATHERING)


def _y_shape(geometry: Geometry) -> Shape:
    return *geometry.x_shape[:2], *geometry.outputs


@planner
def _plan_gather(geometry: Geometry, dtype: np.dtype, spreads: bool) -> Launch:
    samples, channels = geometry.x_shape[:2]
    sizes = math.prod(geometry.x_shape[2:]), math.prod(geometry.outputs)
    source, target = reversed(sizes) if spreads else sizes
    count = ceil_div(samples, BUNDLE) * channels * target
    steps = source, channels * source, target, channels * target, 0
    return unfolding.gathers[dtype, dtype].on(
        thread_each(count),
        piece=(count, target, channels, 0, *steps),
        outers=samples,
        skipped=0,
        pads=not spreads,
        **geometry.sliding(from_inputs=spreads),
    )


@planner
def _plan_forward(geometry: Geometry, dtype: np.dtype) -> Callable[..., None]:
    x_shape, _, taps, windows = geometry
    small = small_windows.plan_depthwise(x_shape, _y_shape(geometry), taps, windows, dtype)
    return small or _plan_gather(geometry, dtype, False)


def forward(x: Array, weight: Array, bias: Array | None, geometry: Geometry) -> Array:
    y = cupy.ndarray(_y_shape(geometry), x.dtype)
    _plan_forward(geometry, x.dtype)(x=x, weight=weight, bias=bias, y=y)
    return y


def spread(values: Array, weight: Array, bias: Array | None, geometry: Geometry) -> Array:
    """The input's gradient, or the transposed convolution."""
    y = cupy.ndarray(geometry.x_shape, values.dtype)
    _plan_gather(geometry, values.dtype, True)(x=values, weight=weight, bias=bias, y=y)
    return y


@planner
def _plan_weight_gradient(geometry: Geometry, dtype: np.dtype) -> tuple[Launch, int]:
    (samples, channels), (*rows, across) = geometry.x_shape[:2], geometry.taps
    positions, bundles = math.prod(geometry.outputs), ceil_div(across, BUNDLE)
    terms = samples * positions
    chunks = ceil_div(terms, TERMS_PER_THREAD * BLOCK)
    per_chunk = ceil_div(terms, chunks)
    groups = chunks * channels * math.prod(rows) * bundles
    launch = weight_gradients[dtype,].on(
        group_each(groups, ceil_div(per_chunk, TERMS_PER_THREAD)),
        terms=terms,
        per_chunk=per_chunk,
        bundles=bundles,
        rows=math.prod(rows),
        channels=channels,
        positions=positions,
        **geometry.sliding(),
    )
    return launch, chunks


def weight_gradient_parts(dy: Array, x: Array, geometry: Geometry) -> Array:
    """Their sum along the first axis is the gradient."""
    launch, chunks = _plan_weight_gradient(geometry, x.dtype)
    partials = cupy.ndarray((chunks, x.shape[1], 1, *geometry.taps), memory.accumulator(x.dtype))
    launch(dy=dy, x=x, partials=partials)
    return partials


@planner
def _plan_backward(geometry: Geometry, dtype: np.dtype, device: int) -> tuple[Launch, Shape] | None:
    x_shape, _, taps, windows = geometry
    return small_windows.plan_depthwise_backward(
        x_shape, _y_shape(geometry), taps, windows, dtype, memory.multiprocessors(device)
    )


def fused_backward(
    dy: Array, x: Array, weight: Array, geometry: Geometry, parameter_gradients: bool
) -> tuple[Array, Array | None, Array | None] | None:
    """All three gradients in one pass, if the windows are small."""
    if (plan := _plan_backward(geometry, x.dtype, x.data.device_id)) is None:
        return None
    (launch, shape), dx = plan, cupy.ndarray(x.shape, x.dtype)
    if not parameter_gradients:
        launch(dy=dy, x=None, weight=weight, dx=dx, partials=None)
        return dx, None, None
    partials = cupy.ndarray(shape, np.float32)
    launch(dy=dy, x=x, weight=weight, dx=dx, partials=partials)
    total = sums.total(partials, (0,))[0]
    dweight, dbias = (strided.dense_copy(part, x.dtype) for part in (total[:, :-1], total[:, -1]))
    return dx, dweight.reshape(weight.shape), dbias
