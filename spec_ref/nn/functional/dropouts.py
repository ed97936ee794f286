"""Dropout."""

from __future__ import annotations

import warnings

from spec_ref.core import dtypes, global_tensors, ranks
from spec_ref.core.apply import apply
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.core.values import Values
from spec_ref.functions.declaring import with_gradient
from spec_ref.functions.generators import Generator, reserve
from spec_ref.kernels import dropout as kernels
from spec_ref.nn import arguments

__all__ = ["dropout", "dropout1d", "dropout2d", "dropout3d"]


def probability(p: float) -> float:
    if not 0 <= (value := arguments.real("p", arguments.unwrapped(p))) <= 1:
        raise ValueError(f"the dropout probability p must be from 0 to 1, got {p}")
    return value


def dropout(
    input: Tensor,
    p: float = 0.5,
    training: bool = True,
    inplace: bool = False,
    generator: Generator | None = None,
    *,
    addend: Tensor | None = None,
) -> Tensor:
    """Zero each element with probability `p`, divide the rest by ``1 - p``, and add `addend`.

    Unless `training`, nothing is dropped or divided. With `inplace`, the input is overwritten.
    """
    y, p = require_tensor(input, "input"), probability(p)
    if addend is not None and require_tensor(addend, "addend").shape != input.shape:
        raise RuntimeError(
            f"addend must have the input's shape {tuple(input.shape)}, got {tuple(addend.shape)}"
        )
    if training and p > 0:
        arguments.require_floating("input", input)
        y = _dropped(input, p, generator)
    if addend is not None:
        y = y + addend
    return input.copy_(y) if inplace and y is not input else y


def _dropped(x: Tensor, p: float, generator: Generator | None) -> Tensor:
    size = x.numel()
    if x._layout is None:
        return _on_device(x, p, *reserve(generator, size, x))
    # Each piece has offsets of its own, and the copies of one piece have the same.
    world, layout = ranks.world(), x._layout.summed()
    seed, first = reserve(generator, size * world.size, x)
    return global_tensors.elementwise(
        lambda piece: _on_device(piece, p, seed, first + size * layout.piece_number(world.rank)), x
    )


def _on_device(x: Tensor, p: float, seed: int, offset: int) -> Tensor:
    y, mask = apply(kernels.dropout, x.detach(), p, seed % 2**63, offset)

    def backward(dy: Tensor, mask: Tensor) -> list[Tensor]:
        scale = 1 / (1 - p) if p < 1 else 0.0
        return [(dy * (mask.to(_scale_dtype(dy)) * scale)).to(dy.dtype)]

    return with_gradient("dropout", y, [x], backward, reads=[mask])


def _scale_dtype(x: Tensor) -> dtypes.DType:
    """In 16 bits ``1 / (1 - p)`` would be rounded, and could overflow."""
    return dtypes.promote(x.dtype, dtypes.float32)


def _by_channel(x: Tensor, p: float, training: bool, spatial_axes: int) -> Tensor:
    """One draw serves all the elements that differ only along the last `spatial_axes`."""
    if (p := probability(p)) == 0 or not training:
        return x
    arguments.require_floating("input", x)
    shape = (*x.shape[: x.ndim - spatial_axes], *[1] * spatial_axes)
    ones = x._copies_of(Values.full(shape, 1, _scale_dtype(x), x._values.device))
    return (x * _dropped(ones, p, None)).to(x.dtype)


def dropout1d(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Dropout of whole channels of ``(N, C, L)`` or ``(C, L)``."""
    if require_tensor(input, "input").ndim not in (2, 3):
        raise RuntimeError(f"dropout1d takes (N, C, L) or (C, L), got {tuple(input.shape)}")
    return _by_channel(input, p, training, 1)


def dropout2d(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Dropout of whole channels of ``(N, C, H, W)``.

    As in OneFlow, an input with other axes also starts with N and C, and gets a warning.
    """
    if require_tensor(input, "input").ndim != 4:
        return _with_other_axes("dropout2d takes (N, C, H, W)", input, p, training, 2)
    return _by_channel(input, p, training, 2)


def dropout3d(input: Tensor, p: float = 0.5, training: bool = True) -> Tensor:
    """Dropout of whole channels of ``(N, C, D, H, W)`` or ``(C, D, H, W)``.

    As in OneFlow, an input with other axes starts with C, and gets a warning.
    """
    if require_tensor(input, "input").ndim not in (4, 5):
        usage = "dropout3d takes (N, C, D, H, W) or (C, D, H, W)"
        return _with_other_axes(usage, input, p, training, 1)
    return _by_channel(input, p, training, 3)


def _with_other_axes(usage: str, x: Tensor, p: float, training: bool, leading: int) -> Tensor:
    message = f"{usage}, got {tuple(x.shape)}"
    if x.ndim < leading:
        raise RuntimeError(message)
    warnings.warn(f"{message}; its axis {leading - 1} is taken for the channels", stacklevel=3)
    return _by_channel(x, p, training, x.ndim - leading)
