"""The kernels. Each writes a graph, and runs it in a session of the provider."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from spec_ref import UnsupportedOperator
from spec_ref.backend import OPERATORS
from spec_ref.kernels.convolution import Window
from spec_ref.kernels.crop_mirror_normalize import Crop
from spec_ref.kernels.host import HostMemory
from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref.kernels.observer import Observation
from spec_ref.kernels.quantization import Scheme
from spec_ref.kernels.resample import Axis
from spec_ref_onnxruntime import activation, loss, normalization, observer, quantization, resample
from spec_ref_onnxruntime.crop_mirror_normalize import normalized_crop
from spec_ref_onnxruntime.graph import Graph, Value, op
from spec_ref_onnxruntime.providers import Provider

CACHED_SESSIONS = 64
# The CPU provider has no float64 kernel for the others, or ONNX gives their eps as a float32.
WITH_FLOAT64 = (
    "crop_mirror_normalize",
    "cross_entropy",
    "min_max_observer",
    "observer",
    "quantization",
    "relu",
)
# Each does a kernel's work whole. The other operators are parts of graphs that are composed here.
COUNTED_OPERATORS = (
    "AveragePool",
    "BatchNormalization",
    "Conv",
    "ConvTranspose",
    "DequantizeLinear",
    "GlobalAveragePool",
    "HardSwish",
    "InstanceNormalization",
    "QuantizeLinear",
    "Relu",
    "Resize",
    "Softmax",
    "SoftmaxCrossEntropyLoss",
)


def _input(array: np.ndarray) -> Value:
    """The first input of a new graph."""
    return Graph().input(array)


def _convolved(
    name: str,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray | None,
    windows: tuple[Window, ...],
    **how: Any,
) -> Value:
    strides, dilations, before, after = zip(*windows, strict=True)
    parameters = [weight] if bias is None else [weight, bias]
    how |= {"strides": strides, "dilations": dilations, "pads": before + after}
    return op(name, _input(x), *parameters, **how)


def _probe(dtype: str) -> Any:
    x = _input(np.zeros((1, 2, 4, 4), dtype))
    return x.graph.model((x + 1,)).proto()


class OnnxRuntimeKernels(HostMemory):
    """Forward only: ONNX has no gradients."""

    def __init__(self, provider: Provider) -> None:
        provider.check(_probe("float32"))
        self.provider = provider
        self.launches = dict.fromkeys(COUNTED_OPERATORS, 0)
        self._session = lru_cache(CACHED_SESSIONS)(lambda model: provider.open(model.proto()))

    def _run(self, *outputs: Value) -> list[np.ndarray]:
        graph = outputs[0].graph
        results = self._session(graph.model(outputs)).run(None, graph.feeds)
        for node in graph.nodes:
            if node.op_type in self.launches:
                self.launches[node.op_type] += 1
        return results

    def dtypes(self) -> dict[str, list[str]]:
        """For each operator, the optional dtypes. One that the provider cannot add is left out."""
        found: dict[str, list[str]] = {}
        for dtype, operators in (("float16", OPERATORS), ("float64", WITH_FLOAT64)):
            with suppress(UnsupportedOperator):
                self.provider.open(_probe(dtype))
                for operator in operators:
                    found.setdefault(operator, []).append(dtype)
        return found

    def instance_norm_forward(
        self,
        x: np.ndarray,
        weight: np.ndarray | None,
        bias: np.ndarray | None,
        eps: float,
        running: RunningStatistics | None,
    ) -> tuple[np.ndarray, Any]:
        planes, parameters = _input(x), normalization.affine(x, weight, bias)
        if running is None:
            return self._run(normalization.by_plane(planes, parameters, eps))[0], None
        buffers = running.mean, running.variance
        if running.frozen:
            return self._run(normalization.by_buffers(planes, parameters, buffers, eps))[0], None
        moments = normalization.mean_moments_of_planes(planes)
        y, running.mean[...], running.variance[...] = self._run(
            normalization.by_plane(planes, parameters, eps),
            *normalization.blended(buffers, moments, x.shape[2], running.momentum),
        )
        return y, None

    def batch_norm(
        self,
        x: np.ndarray,
        weight: np.ndarray | None,
        bias: np.ndarray | None,
        running_mean: np.ndarray | None,
        running_var: np.ndarray | None,
        momentum: float,
        eps: float,
        training: bool,
    ) -> tuple[np.ndarray, Any]:
        planes, parameters = _input(x), normalization.affine(x, weight, bias)
        if running_mean is None or running_var is None:
            return self._run(normalization.by_batch(planes, parameters, eps)[0])[0], None
        buffers, count = (running_mean, running_var), x.shape[0] * x.shape[2]
        if not training:
            return self._run(normalization.by_buffers(planes, parameters, buffers, eps))[0], None
        normalized, mean, variance = normalization.by_batch(planes, parameters, eps)
        y, running_mean[...], running_var[...] = self._run(
            normalized, *normalization.blended(buffers, (mean, variance), count, momentum)
        )
        return y, None

    def resample_forward(self, x: np.ndarray, axes: tuple[Axis, ...]) -> np.ndarray:
        if axes[0].mode == "area":
            return self._run(resample.area(_input(x), axes))[0]
        return self._run(resample.resize(_input(x), x.shape[:2], axes))[0]

    def crop_mirror_normalize(
        self, images: np.ndarray, mirror: np.ndarray | None, crop: Crop
    ) -> np.ndarray:
        return self._run(normalized_crop(_input(images), mirror, crop))[0]

    def observe(
        self,
        x: np.ndarray,
        step: np.ndarray,
        moving_max: np.ndarray,
        moving_min: np.ndarray,
        observation: Observation,
    ) -> tuple[np.ndarray, np.ndarray]:
        graph = Graph()
        high, low = graph.input(moving_max), graph.input(moving_min)
        if observation.training:
            row = graph.input(x.reshape(1, -1))
            high, low = observer.next_state(row, graph.input(step), high, low, observation)
        results = observer.parameters(high, low, observation, x.dtype, ties_to_even=False)
        if observation.training:
            scale, zero_point, moving_max[...], moving_min[...] = self._run(*results, high, low)
        else:
            scale, zero_point = self._run(*results)
        return scale, zero_point

    def observe_slices(self, x: np.ndarray, scheme: Scheme) -> tuple[np.ndarray, np.ndarray]:
        high, low = observer.extremes(_input(x), scheme)
        results = observer.parameters(high, low, scheme, x.dtype, ties_to_even=True)
        scale, zero_point = self._run(*results)
        return scale, zero_point

    def quantize(
        self,
        x: np.ndarray,
        scale: np.ndarray,
        zero_point: np.ndarray | None,
        scheme: Scheme,
        restore: bool,
    ) -> np.ndarray:
        return self._run(quantization.quantize(_input(x), scale, zero_point, scheme, restore))[0]

    def relu(self, x: np.ndarray) -> np.ndarray:
        return self._run(op("Relu", _input(x)))[0]

    def activation(self, x: np.ndarray, function: str, alpha: float, beta: float) -> np.ndarray:
        return self._run(activation.activated(_input(x), function, alpha, beta))[0]

    def softmax(self, x: np.ndarray, log: bool) -> np.ndarray:
        return self._run(op("LogSoftmax" if log else "Softmax", _input(x), axis=1))[0]

    def convolution(
        self,
        x: np.ndarray,
        weight: np.ndarray,
        bias: np.ndarray | None,
        windows: tuple[Window, ...],
        groups: int,
    ) -> np.ndarray:
        return self._run(_convolved("Conv", x, weight, bias, windows, group=groups))[0]

    def transposed_convolution(
        self,
        x: np.ndarray,
        weight: np.ndarray,
        bias: np.ndarray | None,
        windows: tuple[Window, ...],
        groups: int,
        output_padding: tuple[int, ...],
    ) -> np.ndarray:
        how = {"group": groups, "output_padding": output_padding}
        return self._run(_convolved("ConvTranspose", x, weight, bias, windows, **how))[0]

    def cross_entropy(
        self,
        x: np.ndarray,
        target: np.ndarray,
        weight: np.ndarray | None,
        ignore_index: int,
        label_smoothing: float,
        reduction: str,
    ) -> np.ndarray:
        graph, settings = Graph(), (ignore_index, label_smoothing, reduction)
        scores, due = graph.input(x), graph.input(target)
        return self._run(loss.cross_entropy(scores, x.shape, due, weight, *settings))[0]
