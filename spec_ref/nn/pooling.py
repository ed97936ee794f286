"""Pooling. The 2d class of each kind describes the arguments."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from spec_ref.core.tensor import Tensor
from spec_ref.nn import arguments, pool_windows
from spec_ref.nn.functional import pools
from spec_ref.nn.module import Module
from spec_ref.nn.pool_windows import Lengths, OutputSize

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveAvgPool3d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AdaptiveMaxPool3d",
    "AvgPool1d",
    "AvgPool2d",
    "AvgPool3d",
    "MaxPool1d",
    "MaxPool2d",
    "MaxPool3d",
    "MaxUnpool1d",
    "MaxUnpool2d",
    "MaxUnpool3d",
]


class _Pool(Module):
    _rank: ClassVar[int]
    _shown: ClassVar[tuple[str, ...]] = ()

    def _function(self, kind: str) -> Any:
        return getattr(pools, f"{kind}{self._rank}d")

    def extra_repr(self) -> str:
        """The chief arguments, by name."""
        return ", ".join(f"{name}={getattr(self, name)}" for name in self._shown)


class _MaxPool(_Pool):
    _shown: ClassVar[tuple[str, ...]] = ("kernel_size", "stride", "padding", "dilation")

    def __init__(
        self,
        kernel_size: Lengths,
        stride: Lengths | None = None,
        padding: Lengths = 0,
        dilation: Lengths = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        checked = pool_windows.settings(self._rank, kernel_size, stride, padding, dilation)
        self.kernel_size, self.stride, self.padding, self.dilation = checked
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def forward(self, x: Tensor) -> Any:
        """The maxima; or, with `return_indices`, those and their int64 indices."""
        windows = self.kernel_size, self.stride, self.padding, self.dilation
        return self._function("max_pool")(x, *windows, self.return_indices, self.ceil_mode)


class MaxPool1d(_MaxPool):
    """`MaxPool2d` for ``(N, C, L)`` or ``(C, L)``."""

    _rank = 1
    _shown = ("kernel_size", "stride", "padding")


class MaxPool2d(_MaxPool):
    """The maximum of each window of an ``(N, C, H, W)`` or ``(C, H, W)`` tensor.

    Of equal maxima the first has the index and the gradient. A NaN beats any number.

    Args:
        kernel_size, stride, dilation: one int for all axes, or one for each. The stride is by
            default the kernel's size.
        padding: likewise, and at most half the kernel's size. It never wins.
        return_indices: also give each maximum's place in its flattened plane.
        ceil_mode: keep a last window that reaches past the padding, unless it would start behind
            the input.

    >>> import spec_ref as flow
    >>> y, at = flow.nn.MaxPool2d(2, return_indices=True)(flow.tensor([[[1.0, 2.0], [4.0, 3.0]]]))
    >>> y.item(), at.item()
    (4.0, 2)
    """

    _rank = 2


class MaxPool3d(_MaxPool):
    """`MaxPool2d` for ``(N, C, D, H, W)`` or ``(C, D, H, W)``."""

    _rank = 3


class _MaxUnpool(_Pool):
    def __init__(
        self, kernel_size: Lengths, stride: Lengths | None = None, padding: Lengths = 0
    ) -> None:
        super().__init__()
        pool_windows.settings(self._rank, kernel_size, stride, padding)
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding

    def forward(
        self, x: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        """`indices` is int64, in the shape of `x`. `output_size` is a plane's or a whole shape."""
        windows = self.kernel_size, self.stride, self.padding
        y: Tensor = self._function("max_unpool")(x, indices, *windows, output_size)
        return y


class MaxUnpool1d(_MaxUnpool):
    """`MaxUnpool2d` for ``(N, C, L)`` or ``(C, L)``."""

    _rank = 1


class MaxUnpool2d(_MaxUnpool):
    """Puts the maxima that `MaxPool2d` gave back at their indices, in planes of zeros.

    An axis of ``n`` inputs has ``(n - 1) * stride + kernel_size - 2 * padding`` outputs, unless
    `forward` is given an `output_size`.

    Args:
        kernel_size, stride, padding: those of the pooling.
    """

    _rank = 2


class MaxUnpool3d(_MaxUnpool):
    """`MaxUnpool2d` for ``(N, C, D, H, W)`` or ``(C, D, H, W)``."""

    _rank = 3


class _AvgPool(_Pool):
    _shown = ("kernel_size", "stride", "padding", "ceil_mode")

    def __init__(
        self,
        kernel_size: Lengths,
        stride: Lengths | None = None,
        padding: Lengths = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int = 0,
    ) -> None:
        super().__init__()
        checked = pool_windows.settings(self._rank, kernel_size, stride, padding)
        self.kernel_size, self.stride, self.padding, _ = checked
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad
        self.divisor_override = arguments.integer("divisor_override", divisor_override)

    def forward(self, x: Tensor) -> Tensor:
        """`x` has a floating dtype."""
        windows = self.kernel_size, self.stride, self.padding, self.ceil_mode
        divisors = self.count_include_pad, self.divisor_override
        y: Tensor = self._function("avg_pool")(x, *windows, *divisors)
        return y


class AvgPool1d(_AvgPool):
    """`AvgPool2d` for ``(N, C, L)`` or ``(C, L)``, without `divisor_override`."""

    _rank = 1

    def __init__(
        self,
        kernel_size: Lengths,
        stride: Lengths | None = None,
        padding: Lengths = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)


class AvgPool2d(_AvgPool):
    """The average of each window of an ``(N, C, H, W)`` or ``(C, H, W)`` tensor.

    Args:
        kernel_size, stride, padding, ceil_mode: as in `MaxPool2d`. The padding is zeros.
        count_include_pad: the divisor counts the padding, but never what lies past it.
        divisor_override: the divisor of every window, unless it is 0.

    >>> import spec_ref as flow
    >>> flow.nn.AvgPool2d(2)(flow.tensor([[[1.0, 2.0], [4.0, 3.0]]])).item()
    2.5
    """

    _rank = 2


class AvgPool3d(_AvgPool):
    """`AvgPool2d` for ``(N, C, D, H, W)`` or ``(C, D, H, W)``."""

    _rank = 3


class _AdaptiveAvgPool(_Pool):
    channel_pos = pools.FIRST

    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = pool_windows.output_lengths(output_size, self._rank)

    def forward(self, x: Tensor) -> Tensor:
        """`x` has a floating dtype."""
        y: Tensor = self._function("adaptive_avg_pool")(x, self.output_size, self.channel_pos)
        return y


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """`AdaptiveAvgPool2d` for ``(N, C, L)`` or ``(C, L)``."""

    _rank = 1


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    r"""Averages an ``(N, C, H, W)`` or ``(C, H, W)`` tensor to planes of a given size.

    On an axis of :math:`n` inputs and :math:`m` outputs, window :math:`j` has the inputs from
    :math:`\lfloor j n / m \rfloor` up to but not including :math:`\lceil (j + 1) n / m \rceil`.

    Args:
        output_size: one int for all axes, or one for each. None keeps an axis's length.
        data_format: ``"channels_last"`` takes and gives tensors whose shape is ``(N, H, W, C)``.

    >>> import spec_ref as flow
    >>> flow.nn.AdaptiveAvgPool2d((None, 1))(flow.tensor([[[1.0, 2.0], [4.0, 3.0]]])).tolist()
    [[[1.5], [3.5]]]
    """

    _rank = 2

    def __init__(self, output_size: OutputSize, data_format: str | None = None) -> None:
        super().__init__(output_size)
        self.channel_pos = _channel_position(data_format)


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """`AdaptiveAvgPool2d` for ``(N, C, D, H, W)`` or ``(C, D, H, W)``."""

    _rank = 3


class _AdaptiveMaxPool(_Pool):
    _shown = ("output_size",)
    channel_pos = pools.FIRST

    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__()
        pool_windows.output_lengths(output_size, self._rank)
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Any:
        """The maxima; or, with `return_indices`, those and their int64 indices."""
        function = self._function("adaptive_max_pool")
        return function(input, self.output_size, self.return_indices, self.channel_pos)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """`AdaptiveMaxPool2d` for ``(N, C, L)`` or ``(C, L)``."""

    _rank = 1


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """The maximum of each window of `AdaptiveAvgPool2d`, by the rules of `MaxPool2d`.

    Args:
        output_size, data_format: as in `AdaptiveAvgPool2d`.
        return_indices: also give each maximum's place in its flattened plane. The channels must
            then come first.
    """

    _rank = 2

    def __init__(
        self, output_size: OutputSize, return_indices: bool = False, data_format: str | None = None
    ) -> None:
        super().__init__(output_size, return_indices)
        self.channel_pos = _channel_position(data_format)


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """`AdaptiveMaxPool2d` for ``(N, C, D, H, W)`` or ``(C, D, H, W)``."""

    _rank = 3


def _channel_position(data_format: str | None) -> str:
    return arguments.choice("data_format", data_format or pools.FIRST, pools.DATA_FORMATS)
