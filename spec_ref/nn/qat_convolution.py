"""Convolutions for quantisation-aware training."""

from __future__ import annotations

from spec_ref.core import dtypes
from spec_ref.core.creation import zeros
from spec_ref.core.tensor import Tensor
from spec_ref.nn.convolution import Conv1d, Conv2d, Conv3d, _Conv
from spec_ref.nn.functional.convolutions import Lengths, checked_call
from spec_ref.nn.observer import MinMaxObserver, MovingAverageMinMaxObserver
from spec_ref.nn.quantization import FakeQuantization

__all__ = ["QatConv1d", "QatConv2d", "QatConv3d"]


class _QatConv(_Conv):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Lengths,
        stride: Lengths = 1,
        padding: Lengths | str = 0,
        dilation: Lengths = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        quantization_formula: str = "google",
        quantization_bit: int = 8,
        quantization_scheme: str = "symmetric",
        weight_quant_per_layer: bool = True,
        input_quant_momentum: float = 0.95,
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, padding, dilation
        super().__init__(*sizes, groups, bias, padding_mode)
        scheme = quantization_formula, quantization_bit, quantization_scheme
        self.input_min_max_observer = MovingAverageMinMaxObserver(1, *scheme, input_quant_momentum)
        self.register_buffer("current_train_step", zeros(1, dtype=dtypes.int64))
        self.weight_min_max_observer = MinMaxObserver(*scheme, weight_quant_per_layer)
        self.fake_quantizer = FakeQuantization(*scheme)

    def forward(self, x: Tensor) -> Tensor:
        """`x` has the parameters' dtype, is not empty, and may lack its batch axis."""
        # Whatever may be refused comes first, so that a refusal leaves the moving range alone.
        steps = self.stride, self.padding, self.dilation
        checked_call(self._rank, x, self.weight, self.bias, *steps, self.groups)
        weight = self.fake_quantizer(self.weight, *self.weight_min_max_observer(self.weight))
        x = self.fake_quantizer(x, *self.input_min_max_observer(x, self.current_train_step))
        return self._conv_forward(x, weight, self.bias)


class QatConv1d(_QatConv, Conv1d):
    """`QatConv2d` along one axis."""


class QatConv2d(_QatConv, Conv2d):
    """A `Conv2d` whose input and weight first go through `FakeQuantization`. The bias does not.

    The input's scale comes from a `MovingAverageMinMaxObserver`, and the weight's from a
    `MinMaxObserver`. Gradients pass straight through both quantisers. The input's range moves with
    each call in training, until the buffer ``current_train_step`` is set to 2 or more. Nothing else
    changes that buffer. Before the first such call the scale is 0, so eval mode gives the bias.

    Args:
        quantization_formula, quantization_bit, quantization_scheme: of both quantisers.
        weight_quant_per_layer: if False, each output channel's filter has a scale of its own.
        input_quant_momentum: the weight of the old range.

    >>> import spec_ref as flow
    >>> conv = flow.nn.QatConv2d(1, 1, 1, bias=False, quantization_bit=2)
    >>> _ = flow.nn.init.ones_(conv.weight)
    >>> conv(flow.tensor([[[[4.0, 1.0, -3.0]]]])).tolist()
    [[[[4.0, 0.0, -4.0]]]]
    """


class QatConv3d(_QatConv, Conv3d):
    """`QatConv2d` along three axes."""
