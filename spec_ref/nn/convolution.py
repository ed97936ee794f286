"""Conv and ConvTranspose, in one to three dimensions."""

from __future__ import annotations

import math

from spec_ref.core.autograd import no_grad
from spec_ref.core.creation import zeros
from spec_ref.core.devices import DeviceLike
from spec_ref.core.dtypes import DType
from spec_ref.core.tensor import Tensor
from spec_ref.nn import arguments
from spec_ref.nn.functional.convolutions import (
    Lengths,
    convolve,
    convolve_transposed,
    per_axis,
    windows_of,
)
from spec_ref.nn.module import Module
from spec_ref.nn.parameter import Parameter, uniform_by_fan_in

__all__ = ["Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d"]


class _Filters(Module):
    """The arguments and parameters that a convolution shares with its transpose."""

    _rank: int
    transposed: bool

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Lengths,
        stride: Lengths,
        dilation: Lengths,
        groups: int,
        bias: bool,
        padding_mode: str,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = arguments.integer("in_channels", in_channels, low=1)
        self.out_channels = arguments.integer("out_channels", out_channels, low=1)
        self.kernel_size = per_axis("kernel_size", kernel_size, self._rank, low=1)
        self.stride = per_axis("stride", stride, self._rank, low=1)
        self.dilation = per_axis("dilation", dilation, self._rank, low=1)
        self.groups = arguments.integer("groups", groups, low=1)
        self.padding_mode = arguments.choice("padding_mode", padding_mode, ["zeros"])
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"groups must divide in_channels and out_channels: {groups} does not divide both "
                f"{in_channels} and {out_channels}"
            )
        channels = self.in_channels, self.out_channels
        whole, divided = channels if self.transposed else channels[::-1]
        shape = (whole, divided // self.groups, *self.kernel_size)
        self.weight = Parameter(zeros(shape, device=device, dtype=dtype))
        offsets = Parameter(zeros(self.out_channels, device=device, dtype=dtype)) if bias else None
        self.register_parameter("bias", offsets)

    @no_grad()
    def reset_parameters(self) -> None:
        """Draw the parameters uniformly within ``1 / sqrt(weight[0].numel())``."""
        fan_in = math.prod(self.weight.shape[1:])
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                parameter.copy_(uniform_by_fan_in(fan_in, parameter.shape))


class _Conv(_Filters):
    transposed = False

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
        sizes = in_channels, out_channels, kernel_size, stride, dilation
        super().__init__(*sizes, groups, bias, padding_mode, device, dtype)
        is_named = isinstance(padding, str)
        self.padding = padding if is_named else per_axis("padding", padding, self._rank, low=0)
        windows_of(self.kernel_size, self.stride, self.padding, self.dilation)
        self.reset_parameters()

    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Subclasses call this with a weight that they have changed."""
        steps = self.stride, self.padding, self.dilation
        return convolve(self._rank, x, weight, bias, *steps, self.groups)

    def forward(self, x: Tensor) -> Tensor:
        """`x` has the parameters' dtype, and may lack its batch axis."""
        return self._conv_forward(x, self.weight, self.bias)

    def extra_repr(self) -> str:
        """The channels, kernel and stride, and each other argument that is not its default."""
        text = f"{self.in_channels}, {self.out_channels}, kernel_size={self.kernel_size}"
        for name, default in {
            "stride": None,
            "padding": (0,) * self._rank,
            "dilation": (1,) * self._rank,
            "groups": 1,
        }.items():
            if (value := getattr(self, name)) != default:
                text += f", {name}={value}"
        return text + ", bias=False" * (self.bias is None)


class Conv1d(_Conv):
    """`Conv2d` along one axis, for an ``(N, C, L)`` or ``(C, L)`` tensor."""

    _rank = 1


class Conv2d(_Conv):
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

    _rank = 2


class Conv3d(_Conv):
    """`Conv2d` along three axes, for an ``(N, C, D, H, W)`` or ``(C, D, H, W)`` tensor."""

    _rank = 3


class _ConvTranspose(_Filters):
    transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Lengths,
        stride: Lengths = 1,
        padding: Lengths = 0,
        output_padding: Lengths = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Lengths = 1,
        padding_mode: str = "zeros",
    ) -> None:
        sizes = in_channels, out_channels, kernel_size, stride, dilation
        super().__init__(*sizes, groups, bias, padding_mode)
        self.padding = per_axis("padding", padding, self._rank, low=0)
        self.output_padding = per_axis("output_padding", output_padding, self._rank, low=0)
        self.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        """`x` has the parameters' dtype, and may lack its batch axis."""
        steps = self.stride, self.padding, self.output_padding, self.groups, self.dilation
        return convolve_transposed(self._rank, x, self.weight, self.bias, *steps)


class ConvTranspose1d(_ConvTranspose):
    """`ConvTranspose2d` along one axis, for an ``(N, C, L)`` or ``(C, L)`` tensor."""

    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    r"""Spreads each element of an ``(N, C, H, W)`` or ``(C, H, W)`` tensor over a window.

    .. math:: y_{o,\, i s + p d - \text{padding},\, j s + q d - \text{padding}}
        \mathrel{+}= \text{weight}_{c,o,p,q} \, x_{c,i,j}

    where :math:`s` is the stride, :math:`d` the dilation, and :math:`y` starts as the bias. The
    weight is ``(in_channels, out_channels / groups, *kernel_size)``.

    Args:
        kernel_size, stride, dilation: one int for both axes, or a pair.
        padding: likewise. So many outputs are left out at each end.
        output_padding: likewise. The output goes on for so many more at its end. It is less than
            the stride or the dilation.
        groups: each of so many groups of inputs reaches only its own group of output channels.
        bias: whether to learn a ``bias``.
        padding_mode: only ``"zeros"``.

    >>> import spec_ref as flow
    >>> flow.nn.ConvTranspose2d(3, 8, 4, stride=2, padding=1)(flow.ones(1, 3, 4, 4)).shape
    oneflow.Size([1, 8, 8, 8])
    """

    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    """`ConvTranspose2d` along three axes, for ``(N, C, D, H, W)`` or ``(C, D, H, W)``."""

    _rank = 3
