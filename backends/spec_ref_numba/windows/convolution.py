"""Convolution, its transpose and its gradients: which kernel does each, and in which dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from spec_ref.kernels.convolution import Window, output_shape, transposed_shape
from spec_ref.kernels.rounding import ieee
from spec_ref_numba import buffers
from spec_ref_numba.windows import planewise, products
from spec_ref_numba.windows.tiling import Geometry, Span, geometry_of
from spec_ref_numba.windows.widening import narrowed, widened, working_dtype

Windows = tuple[Window, ...]
Shape = tuple[int, ...]

# With more filters for each channel than this, unfolding pays.
MOST_DEPTHWISE_FILTERS = 4
# Of 16-bit values, which BLAS lacks: about so many are widened at once.
WIDENED_AT_ONCE = 2**21


@lru_cache(maxsize=512)
def geometry(lengths: Shape, outputs: Shape, taps: Shape, windows: Windows) -> Geometry:
    axes = zip(lengths, outputs, taps, windows, strict=True)
    return geometry_of([Span(*sizes, w.stride, w.dilation, w.before) for *sizes, w in axes])


class Layer(NamedTuple):
    geometry: Geometry
    groups: int
    filters: int
    """For each group, as are `channels`."""
    channels: int

    @property
    def is_depthwise(self) -> bool:
        return self.channels == 1 and self.filters <= MOST_DEPTHWISE_FILTERS

    def mirrored(self) -> Layer | None:
        """The layer whose transpose this one is, with its weights turned, if there is one."""
        if any(span.stride > 1 for span in self.geometry):
            return None
        spans = tuple(span.mirrored() for span in self.geometry)
        return Layer(spans, self.groups, self.channels, self.filters)

    def turned(self, weight: np.ndarray) -> np.ndarray:
        by_tap = weight.reshape(self.groups, self.filters, self.channels, -1)
        return np.ascontiguousarray(by_tap.swapaxes(1, 2)[..., ::-1])

    def grouped(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(len(array), self.groups, array.shape[1] // self.groups, -1)

    def unfolds_far_more(self, taps: int) -> bool:
        """Than its mirror image would, which unfolds a row for each filter and tap."""
        return taps > 1 and self.channels >= 4 * self.filters


def _layer(x: Shape, y: Shape, weight: Shape, windows: Windows, groups: int) -> Layer:
    return Layer(
        geometry(x[2:], y[2:], weight[2:], windows), groups, weight[0] // groups, weight[1]
    )


def planes(array: np.ndarray) -> np.ndarray:
    return array.reshape(*array.shape[:2], -1)


def _mirror_for(layer: Layer, weight: np.ndarray) -> Layer | None:
    """The two differ in which weights meet padding, which matters if one is not finite."""
    mirror = layer.mirrored()
    return mirror if mirror and np.isfinite(weight).all() else None


def _convolve(
    y: np.ndarray, x: np.ndarray, weight: np.ndarray, bias: np.ndarray, layer: Layer
) -> None:
    taps = weight.size // (layer.groups * layer.filters * layer.channels)
    if layer.is_depthwise:
        planewise.filter_into(planes(y), planes(x), weight.reshape(-1, taps), bias, layer.geometry)
    elif layer.unfolds_far_more(taps) and (mirror := _mirror_for(layer, weight)):
        _spread_plainly(y, x, layer.turned(weight), bias, mirror)
    else:
        matrices = weight.reshape(layer.groups, layer.filters, -1)
        products.convolve_into(layer.grouped(y), layer.grouped(x), matrices, bias, layer.geometry)


def _spread_plainly(
    y: np.ndarray, values: np.ndarray, weight: np.ndarray, bias: np.ndarray, layer: Layer
) -> None:
    matrices = weight.reshape(layer.groups, layer.filters, -1)
    if layer.is_depthwise:
        rows = weight.reshape(-1, matrices.shape[2])
        planewise.spread_into(planes(y), planes(values), rows, bias, layer.geometry)
    else:
        products.spread_into(
            layer.grouped(y), layer.grouped(values), matrices, bias, layer.geometry
        )


def _spread(
    y: np.ndarray, values: np.ndarray, weight: np.ndarray, bias: np.ndarray, layer: Layer
) -> None:
    taps = weight.size // (layer.groups * layer.filters * layer.channels)
    prefers_mirror = layer.filters == layer.channels == 1 or layer.unfolds_far_more(taps)
    if prefers_mirror and (mirror := _mirror_for(layer, weight)):
        _convolve(y, values, layer.turned(weight), bias, mirror)
    else:
        _spread_plainly(y, values, weight, bias, layer)


def _weight_gradient(dy: np.ndarray, x: np.ndarray, layer: Layer, taps: int) -> np.ndarray:
    if layer.is_depthwise:
        return planewise.filter_gradient(planes(dy), planes(x), layer.geometry)
    if layer.unfolds_far_more(taps) and (mirror := layer.mirrored()):
        found = products.weight_gradient(layer.grouped(x), layer.grouped(dy), mirror.geometry)
        if np.isfinite(found).all():
            return mirror.turned(found)
    return products.weight_gradient(layer.grouped(dy), layer.grouped(x), layer.geometry)


def _batches(*arrays: np.ndarray) -> Iterator[slice]:
    """The samples that are widened together."""
    step = max(WIDENED_AT_ONCE // max(array[0].size for array in arrays), 1)
    return (slice(start, start + step) for start in range(0, len(arrays[0]), step))


def _computed(
    direction: Callable[..., None],
    shape: Sequence[int],
    source: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    layer: Layer,
) -> np.ndarray:
    result, dtype = buffers.empty(shape, source.dtype), working_dtype(source.dtype)
    parameters = widened(weight), np.zeros(shape[1], dtype) if bias is None else widened(bias)
    # A plain depthwise filter takes 16-bit planes as they are.
    if dtype == source.dtype or (direction is _convolve and layer.is_depthwise):
        direction(result, source, *parameters, layer)
        return result
    for samples in _batches(source, result):
        wide = buffers.empty(result[samples].shape, dtype)
        direction(wide, widened(source[samples]), *parameters, layer)
        result[samples] = narrowed(wide, source.dtype)
    return result


def convolution(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None, windows: Windows, groups: int
) -> np.ndarray:
    shape = output_shape(x.shape, weight.shape, windows)
    layer = _layer(x.shape, shape, weight.shape, windows, groups)
    return _computed(_convolve, shape, x, weight, bias, layer)


def transposed_convolution(
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    windows: Windows,
    groups: int,
    output_padding: Shape,
) -> np.ndarray:
    shape = transposed_shape(x.shape, weight.shape, windows, groups, output_padding)
    layer = _layer(shape, x.shape, weight.shape, windows, groups)
    return _computed(_spread, shape, x, weight, bias, layer)


def input_gradient(
    dy: np.ndarray, x: np.ndarray, weight: np.ndarray, windows: Windows, groups: int
) -> np.ndarray:
    layer = _layer(x.shape, dy.shape, weight.shape, windows, groups)
    return _computed(_spread, x.shape, dy, weight, None, layer)


@ieee
def weight_gradient(
    dy: np.ndarray, x: np.ndarray, weight: np.ndarray, windows: Windows, groups: int
) -> np.ndarray:
    layer = _layer(x.shape, dy.shape, weight.shape, windows, groups)
    taps = math.prod(weight.shape[2:])
    if x.itemsize > 2 or layer.is_depthwise:
        found = _weight_gradient(dy, x, layer, taps)
    else:
        parts = (
            _weight_gradient(widened(dy[s]), widened(x[s]), layer, taps) for s in _batches(dy, x)
        )
        found = sum(parts, next(parts))
    return narrowed(found, x.dtype).reshape(weight.shape)


def unfold(x: np.ndarray, taps: Shape, windows: Windows) -> np.ndarray:
    outputs = tuple(map(Window.outputs, windows, x.shape[2:], taps))
    y = buffers.empty((len(x), x.shape[1] * math.prod(taps), math.prod(outputs)), x.dtype)
    planewise.unfold_into(y, planes(x), geometry(x.shape[2:], outputs, taps, windows))
    return y


def fold(x: np.ndarray, lengths: Shape, taps: Shape, windows: Windows) -> np.ndarray:
    outputs = tuple(map(Window.outputs, windows, lengths, taps))
    y = buffers.empty((len(x), x.shape[1] // math.prod(taps), *lengths), working_dtype(x.dtype))
    planewise.fold_into(planes(y), x, geometry(lengths, outputs, taps, windows))
    return narrowed(y, x.dtype)
