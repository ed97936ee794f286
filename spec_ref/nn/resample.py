"""Upsample, its two fixed forms, and interpolate."""

from __future__ import annotations

import math
import sys
from typing import Any

from spec_ref.core import dtypes
from spec_ref.core.apply import apply, remembered
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.core.values import Values
from spec_ref.kernels.resample import Axis, is_copy, resample_forward
from spec_ref.limits import Limit
from spec_ref.nn import arguments
from spec_ref.nn.module import Module

# For each mode: how it treats one axis, and the only rank that it takes, if it has one.
MODES: dict[str, tuple[str, int | None]] = {
    "nearest": ("nearest", None),
    "linear": ("linear", 3),
    "bilinear": ("linear", 4),
    "bicubic": ("cubic", 4),
    "trilinear": ("linear", 5),
    "area": ("area", None),
}

ENLARGED_LENGTH = Limit("the length of an enlarged axis", 2**28)
OUTPUT_ELEMENTS = Limit("the size of a resampled tensor", 2**36, "elements")
# From this many elements on, the device is asked for the output's memory before its kernel runs.
LARGE_OUTPUT = 2**28

SizeArgument = int | Tensor | tuple[int | Tensor, ...] | list[int | Tensor] | list[int] | None
ScaleArgument = float | Tensor | tuple[float | Tensor, ...] | None


class Upsample(Module):
    """Resamples the spatial axes of a 3D, 4D or 5D tensor, up or down; see `interpolate`.

    >>> import spec_ref as flow
    >>> flow.nn.Upsample(scale_factor=2, mode="linear")(flow.tensor([[[0.0, 4.0]]]))
    tensor([[[0., 1., 3., 4.]]], dtype=oneflow.float32)
    """

    def __init__(
        self,
        size: SizeArgument = None,
        scale_factor: ScaleArgument = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        super().__init__()
        if isinstance(size, Tensor) and (size.ndim or size.dtype.numpy.kind not in "iu"):
            raise TypeError(
                "size cannot be a tensor, other than a 0-d one of integers. functional.upsample is "
                "the class Upsample: write upsample(scale_factor=2)(x), or "
                "interpolate(x, scale_factor=2)"
            )
        self.size = size
        self.scale_factor = scale_factor
        self.mode = mode
        self.align_corners = align_corners

    def forward(self, x: Tensor) -> Tensor:
        """Resample `x` with this module's settings."""
        return interpolate(x, self.size, self.scale_factor, self.mode, self.align_corners)

    def extra_repr(self) -> str:
        """The factor, or else the size, and the mode."""
        if self.scale_factor is None:
            return f"size={self.size}, mode={self.mode}"
        return f"scale_factor={self.scale_factor}, mode={self.mode}"


class UpsamplingNearest2d(Upsample):
    """`Upsample` with the mode ``"nearest"``. Despite its name, it takes 3D and 5D input too."""

    def __init__(self, size: SizeArgument = None, scale_factor: ScaleArgument = None) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """`Upsample` with the mode ``"bilinear"`` and aligned corners."""

    def __init__(self, size: SizeArgument = None, scale_factor: ScaleArgument = None) -> None:
        super().__init__(size, scale_factor, "bilinear", align_corners=True)


def interpolate(
    input: Tensor,
    size: SizeArgument = None,
    scale_factor: ScaleArgument = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
) -> Tensor:
    """Resample each spatial axis of ``(N, C, *spatial)`` on its own, without antialiasing.

    A 3D or 4D input whose lengths all stay the same is copied, whatever the factor.

    Args:
        input: of any floating dtype. ``"area"`` also takes int32, and truncates.
        size: the output's lengths, or one length for every axis. Each is an int or a 0-d tensor.
        scale_factor: instead of `size`; a length ``n`` becomes ``floor(n * scale_factor)``, and
            outputs lie ``1 / scale_factor`` inputs apart.
        mode: ``"nearest"`` or ``"area"`` (3D to 5D), ``"linear"`` (3D), ``"bilinear"`` or
            ``"bicubic"`` (4D), or ``"trilinear"`` (5D).
        align_corners: put the first and last outputs on the first and last inputs. It must be
            None for ``"nearest"`` and ``"area"``.
        recompute_scale_factor: space the outputs by the two lengths, as with `size`.
    """
    shape = require_tensor(input, "input").shape
    size = tuple(size) if isinstance(size, list) else size
    axes, plane = _plan(shape, size, scale_factor, mode, align_corners, recompute_scale_factor)
    if not (mode == "area" and input.dtype is dtypes.int32):
        arguments.require_floating("input", input)
    samples, channels, *_ = shape
    if samples * channels * plane >= LARGE_OUTPUT:
        # Dropped at once. A kernel may build large tables before it finds that there is no room.
        piece = input._values
        Values.empty((*piece.shape[:2], plane), piece.dtype, piece.device)
    return apply(resample_forward, input if plane else input[:, :, :0], axes)


def _unwrapped(amount: Any) -> Any:
    if isinstance(amount, tuple):
        return tuple(map(arguments.unwrapped, amount))
    return arguments.unwrapped(amount)


@remembered
def _plan(
    shape: tuple[int, ...],
    size: SizeArgument,
    scale_factor: ScaleArgument,
    mode: str,
    align_corners: bool | None,
    recompute_scale_factor: bool | None,
) -> tuple[tuple[Axis, ...], int]:
    """How to resample each axis, and the number of outputs in a plane."""
    size, scale_factor = _unwrapped(size), _unwrapped(scale_factor)
    if mode in ("nearest", "area") and align_corners is not None:
        raise ValueError(f"align_corners must be None with mode {mode!r}")
    axis_mode, rank = MODES[arguments.choice("mode", mode, MODES)]
    if size is not None and scale_factor is not None:
        raise ValueError("only one of size or scale_factor should be defined")
    if rank is not None and 3 <= len(shape) <= 5 and len(shape) != rank:
        raise NotImplementedError(f"Got {len(shape)}D input, but {mode} mode needs {rank}D input")
    sources = shape[2:]
    targets, scales = _targets(sources, size, scale_factor)
    if recompute_scale_factor and size is not None:
        raise ValueError("recompute_scale_factor needs a scale_factor, not a size")
    if not 3 <= len(shape) <= 5:
        raise NotImplementedError(f"only 3D, 4D and 5D input is supported, got {len(shape)}D")
    if min(sources) < 1 or min(targets) < (0 if mode == "area" else 1):
        raise RuntimeError(
            f"cannot resample {tuple(sources)} to {targets}: lengths must be positive"
        )
    axes = tuple(
        Axis(axis_mode, source, target, scale, bool(align_corners))
        for source, target, scale in zip(sources, targets, scales, strict=True)
    )
    if recompute_scale_factor or is_copy(axes):
        # With a step of 1, a device's kernel that follows the formula copies finite values too.
        axes = tuple(axis._replace(scale=None) for axis in axes)
    output = (*shape[:2], *targets)
    _check_limits(axes, output, "scale_factor" if size is None else "size")
    return axes, math.prod(targets)


def _check_limits(axes: tuple[Axis, ...], output: tuple[int, ...], argument: str) -> None:
    for axis in axes:
        if axis.target > axis.source:
            ENLARGED_LENGTH.check(axis.target, argument)
    # An empty output counts as if its empty axes had one entry, since its strides must fit.
    OUTPUT_ELEMENTS.check(math.prod(filter(None, output)), argument)


def _targets(
    sources: tuple[int, ...], size: Any, scale_factor: Any
) -> tuple[tuple[int, ...], tuple[float | None, ...]]:
    """Each axis's output length, and the factor that gave it, if one did."""
    if size is not None:
        targets = _per_axis("size", size, len(sources))
        if not all(isinstance(n, int) and not isinstance(n, bool) for n in targets):
            raise TypeError(
                "size must be a Python int or a 0-d integer tensor, or a tuple or list of them, "
                f"got {size!r}"
            )
        return targets, (None,) * len(sources)
    if scale_factor is None:
        raise ValueError("either size or scale_factor should be defined")
    if isinstance(scale_factor, list):
        raise TypeError(f"scale_factor must be a number or a tuple, got the list {scale_factor}")
    factors = _per_axis("scale_factor", scale_factor, len(sources))
    scales = tuple(arguments.real("scale_factor", factor) for factor in factors)
    if not all(map(math.isfinite, scales)):
        raise ValueError(f"scale_factor must be finite, got {scale_factor}")
    lengths = (n * scale for n, scale in zip(sources, scales, strict=True))
    # A product that has overflowed has no floor.
    return tuple(math.floor(min(max(m, -1), sys.float_info.max)) for m in lengths), scales


def _per_axis(name: str, value: Any, count: int) -> tuple[Any, ...]:
    values = tuple(value) if isinstance(value, tuple) else (value,) * count
    if len(values) != count:
        raise ValueError(
            f"{name} has {len(values)} entries, but the input has {count} spatial axes"
        )
    return values
