"""Conv2d."""

from __future__ import annotations

import math
from typing import Any

from spec_ref.core.apply import apply, remembered
from spec_ref.core.autograd import no_grad
from spec_ref.core.creation import zeros
from spec_ref.core.devices import DeviceLike
from spec_ref.core.dtypes import DType
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.kernels.convolution import Window, convolution, output_shape
from spec_ref.nn import arguments
from spec_ref.nn.module import Module
from spec_ref.nn.parameter import Parameter, uniform_by_fan_in

__all__ = ["Conv2d"]

Lengths = int | tuple[int, ...] | list[int]


class Conv2d(Module):
    r"""Slides `out_channels` filters over an ``(N, C, H, W)`` or ``(C, H, W)`` tensor.

    .. math:: y_{o,i,j} = \text{bias}_o + \sum_{c,p,q} \text{weight}_{o,c,p,q} \,
        x_{c,\, i s + p d - \text{padding},\, j s + q d - \text{padding}}

    where :math:`s` is the stride, :math:`d` the dilation, and :math:`x` is 0 beyond its edges.

    Args:
        kernel_size, stride, dilation: one int for both axes, or a pair.
        padding: likewise; or ``"valid"`` for none; or, with a stride of 1, ``"same"`` to keep the
            lengths. An odd zero then goes at the end.
        groups: each of so many groups of outputs sees only its own group of input channels.
        bias: whether to learn a ``bias``.
        padding_mode: only ``"zeros"``.
        device, dtype: of the parameters.

    >>> import spec_ref as flow
    >>> flow.nn.Conv2d(3, 8, 3, stride=2, padding=1)(flow.ones(1, 3, 8, 8)).shape
    oneflow.Size([1, 8, 4, 4])
    """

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
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = arguments.integer("in_channels", in_channels, low=1)
        self.out_channels = arguments.integer("out_channels", out_channels, low=1)
        self.kernel_size = _pair("kernel_size", kernel_size, low=1)
        self.stride = _pair("stride", stride, low=1)
        self.padding = padding if isinstance(padding, str) else _pair("padding", padding, low=0)
        self.dilation = _pair("dilation", dilation, low=1)
        self.groups = arguments.integer("groups", groups, low=1)
        self.padding_mode = arguments.choice("padding_mode", padding_mode, ["zeros"])
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups must divide in_channels and out_channels: {groups} does not divide both "
                f"{in_channels} and {out_channels}"
            )
        _windows(self.kernel_size, self.stride, self.padding, self.dilation)
        shape = (out_channels, in_channels // groups, *self.kernel_size)
        self.weight = Parameter(zeros(shape, device=device, dtype=dtype))
        offsets = Parameter(zeros(out_channels, device=device, dtype=dtype)) if bias else None
        self.register_parameter("bias", offsets)
        self.reset_parameters()

    @no_grad()
    def reset_parameters(self) -> None:
        """Draw the parameters uniformly within ``1 / sqrt(n)``, for filters of ``n`` weights."""
        fan_in = math.prod(self.weight.shape[1:])
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                parameter.copy_(uniform_by_fan_in(fan_in, parameter.shape))

    def forward(self, x: Tensor) -> Tensor:
        """`x` has the parameters' dtype."""
        arguments.require_floating("x", require_tensor(x, "x"))
        if x.ndim == 3:
            return Conv2d.forward(self, x[None])[0]
        weight, bias = self.weight, self.bias
        windows = _windows(weight.shape[2:], self.stride, self.padding, self.dilation)
        if x.ndim != 4 or x.shape[1] != weight.shape[1] * self.groups:
            raise RuntimeError(
                f"x must be (N, C, H, W) or (C, H, W) with C = {weight.shape[1] * self.groups}, "
                f"got {tuple(x.shape)}"
            )
        if min(*x.shape[2:], *output_shape(x.shape, weight.shape, windows)[2:]) < 1:
            raise RuntimeError(
                f"an input of {tuple(x.shape)} with padding {self.padding} is too small for a "
                f"kernel of {tuple(weight.shape[2:])} with dilation {self.dilation}"
            )
        if bias is not None and bias.shape != weight.shape[:1]:
            raise RuntimeError(f"bias must have shape ({len(weight)},), got {tuple(bias.shape)}")
        return apply(convolution, x, weight, bias, windows, self.groups)

    def extra_repr(self) -> str:
        """The channels, kernel and stride, and each other argument that is not its default."""
        text = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        for name, default in {
            "stride": None,
            "padding": (0, 0),
            "dilation": (1, 1),
            "groups": 1,
        }.items():
            if (value := getattr(self, name)) != default:
                text += f", {name}={value}"
        return text + ", bias=False" * (self.bias is None)


def _pair(name: str, value: Any, low: int) -> tuple[int, ...]:
    values = value if isinstance(value, (tuple, list)) else (value, value)
    if len(values) != 2:
        raise ValueError(f"{name} must be an int or two of them, got {value!r}")
    return tuple(arguments.integer(name, item, low) for item in values)


@remembered
def _windows(
    kernel: tuple[int, ...], stride: Any, padding: Any, dilation: Any
) -> tuple[Window, ...]:
    strides, dilations = _pair("stride", stride, low=1), _pair("dilation", dilation, low=1)
    if not isinstance(padding, str):
        totals = [2 * zeros for zeros in _pair("padding", padding, low=0)]
    elif arguments.choice("padding", padding, ("valid", "same")) == "valid":
        totals = [0, 0]
    elif strides == (1, 1):
        totals = [d * (taps - 1) for d, taps in zip(dilations, kernel, strict=True)]
    else:
        raise ValueError(f"padding='same' needs a stride of 1, got {stride}")
    return tuple(
        Window(s, d, before=total // 2, after=total - total // 2)
        for s, d, total in zip(strides, dilations, totals, strict=True)
    )
