"""Convolution, its transpose and its gradients: which kernel does each, and in which dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np

from spec_ref.kernels.convolution import Window, output_shape, transposed_shape
from spec_ref.kernels.rounding import ieee
from spec_ref_numba import buffers, copying
from spec_ref_numba.templates import working
from spec_ref_numba.windows import direct, planewise, products, shifted
from spec_ref_numba.windows.tiles import Geometry, Span, geometry_of, is_pointwise
from spec_ref_numba.windows.widening import narrowed, widened

Windows = tuple[Window, ...]
Shape = tuple[int, ...]

# BLAS packs each unfolded value in the time of some thirty filters. So few are applied directly.
MOST_DIRECT_FILTERS, MOST_DIRECT_CHANNELS = 32, 64
# So are somewhat more on an image's few channels, where the products would be short too.
IMAGE_CHANNELS = 4
# So is a 1x1 kernel on long planes, with few channels on one side and at most these on the other.
MOST_POINTWISE_CHANNELS, LONG_PLANE = 192, 512
# Of 16-bit values, which BLAS lacks: about so many are widened at once.
WIDENED_AT_ONCE = 2**21


@lru_cache(maxsize=512)
def geometry(lengths: Shape, outputs: Shape, taps: Shape, windows: Windows) -> Geometry:
    axes = zip(lengths, outputs, taps, windows, strict=True)
    return geometry_of([Span(n, m, t, w.stride, w.dilation, w.before) for n, m, t, w in axes])


class Layer(NamedTuple):
    geometry: Geometry
    groups: int
    filters: int
    """For each group, as are `channels`."""
    channels: int
    taps: int

    @property
    def is_narrow(self) -> bool:
        most_channels = MOST_DIRECT_CHANNELS if self.taps > 1 else 1
        most_filters = MOST_DIRECT_FILTERS * (2 if self.channels <= IMAGE_CHANNELS else 1)
        return self.filters <= most_filters and self.channels <= most_channels

    @property
    def is_direct(self) -> bool:
        """For its outputs. The gradient of a 1x1 kernel's weights is quicker by BLAS."""
        fewer, more = sorted((self.filters, self.channels))
        return self.is_narrow or (
            fewer <= MOST_DIRECT_FILTERS
            and more <= MOST_POINTWISE_CHANNELS
            and is_pointwise(self.geometry)
            and math.prod(span.outputs for span in self.geometry) >= LONG_PLANE
        )

    @property
    def is_shifted(self) -> bool:
        return shifted.suits(self.geometry, self.channels, self.filters)

    @property
    def unfolds_far_more(self) -> bool:
        """Than its mirror image would, which unfolds a row for each filter and tap."""
        return self.taps > 1 and self.channels >= 4 * self.filters

    def mirrored(self) -> Layer | None:
        """The layer whose transpose this one is, with its weights turned, if there is one."""
        if any(span.stride > 1 for span in self.geometry):
            return None
        spans = tuple(span.mirrored() for span in self.geometry)
        return Layer(spans, self.groups, self.channels, self.filters, self.taps)

    def turned(self, weight: np.ndarray) -> np.ndarray:
        by_tap = weight.reshape(self.groups, self.filters, self.channels, -1)
        return np.ascontiguousarray(by_tap.swapaxes(1, 2)[..., ::-1]).reshape(
            self.groups, self.channels, -1
        )

    def grouped(self, array: np.ndarray) -> np.ndarray:
        return array.reshape(len(array), self.groups, array.shape[1] // self.groups, -1)


@lru_cache(maxsize=512)
def _layer(x: Shape, y: Shape, weight: Shape, windows: Windows, groups: int) -> Layer:
    spans = geometry(x[2:], y[2:], weight[2:], windows)
    return Layer(spans, groups, weight[0] // groups, weight[1], math.prod(weight[2:]))


def planes(array: np.ndarray) -> np.ndarray:
    return array.reshape(*array.shape[:2], -1)


def _is_finite(array: np.ndarray) -> bool:
    """Only then is it all the same which values meet padding, or an idle lane."""
    return bool(np.isfinite(array).all())


def _convolve(
    y: np.ndarray, x: np.ndarray, weight: np.ndarray, bias: np.ndarray, layer: Layer
) -> None:
    if layer.is_direct:
        direct.convolve_into(y, x, weight, bias, layer.geometry)
    elif layer.is_shifted:
        shifted.convolve_into(y, x, weight, bias, layer.geometry)
    elif layer.unfolds_far_more and (mirror := layer.mirrored()) and _is_finite(weight):
        products.spread_into(y, x, layer.turned(weight), bias, mirror.geometry)
    else:
        products.convolve_into(y, x, weight, bias, layer.geometry)


def _spread(
    y: np.ndarray, values: np.ndarray, weight: np.ndarray, bias: np.ndarray, layer: Layer
) -> None:
    mirror = layer.mirrored()
    is_quicker = mirror and (mirror.is_direct or mirror.is_shifted or layer.unfolds_far_more)
    if mirror and is_quicker and _is_finite(weight):
        _convolve(y, values, layer.turned(weight), bias, mirror)
    elif layer.channels == 1 and layer.is_narrow:
        y, values = (array.reshape(len(y), -1, array.shape[3]) for array in (y, values))
        planewise.spread_into(y, values, weight.reshape(-1, layer.taps), bias, layer.geometry)
    else:
        products.spread_into(y, values, weight, bias, layer.geometry)


def _weight_gradient(dy: np.ndarray, x: np.ndarray, layer: Layer) -> np.ndarray:
    if layer.is_narrow:
        if _is_finite(found := direct.weight_gradient(dy, x, layer.geometry)):
            return found
    elif layer.unfolds_far_more and (mirror := layer.mirrored()):
        found = products.weight_gradient(widened(x), widened(dy), mirror.geometry)
        if _is_finite(found):
            return mirror.turned(found)
    return products.weight_gradient(widened(dy), widened(x), layer.geometry)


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
    result, dtype = buffers.empty(shape, source.dtype), working(source.dtype)
    target, source = layer.grouped(result), layer.grouped(source)
    matrices = widened(weight).reshape(layer.groups, layer.filters, -1)
    shifts = np.zeros(shape[1], dtype) if bias is None else widened(bias)
    if dtype == source.dtype or (direction is _convolve and layer.is_direct):
        direction(target, source, matrices, shifts, layer)
        return result
    for samples in _batches(source, target):
        wide = buffers.empty(target[samples].shape, dtype)
        direction(wide, widened(source[samples]), matrices, shifts, layer)
        copying.copy_into(target[samples], narrowed(wide, source.dtype))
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
    dy, x = layer.grouped(dy), layer.grouped(x)
    batches = _batches(dy, x) if x.itemsize == 2 else [slice(None)]
    found = reduce(np.add, (_weight_gradient(dy[part], x[part], layer) for part in batches))
    return narrowed(found, x.dtype).reshape(weight.shape)


def unfold(x: np.ndarray, taps: Shape, windows: Windows) -> np.ndarray:
    outputs = tuple(map(Window.outputs, windows, x.shape[2:], taps))
    y = buffers.empty((len(x), x.shape[1] * math.prod(taps), math.prod(outputs)), x.dtype)
    planewise.unfold_into(y, planes(x), geometry(x.shape[2:], outputs, taps, windows))
    return y


def fold(x: np.ndarray, lengths: Shape, taps: Shape, windows: Windows) -> np.ndarray:
    outputs = tuple(map(Window.outputs, windows, lengths, taps))
    y = buffers.empty((len(x), x.shape[1] // math.prod(taps), *lengths), working(x.dtype))
    planewise.fold_into(planes(y), x, geometry(lengths, outputs, taps, windows))
    return narrowed(y, x.dtype)
