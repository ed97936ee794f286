"""FakeQuantization and Quantization."""

from __future__ import annotations

from spec_ref.core.apply import apply
from spec_ref.core.autograd import is_grad_enabled
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.kernels.quantization import Scheme, quantize
from spec_ref.nn import arguments
from spec_ref.nn.module import Module

FORMULAS = ("google", "cambricon")
SCHEMES = ("symmetric", "affine")


def scheme_of(module: Module) -> Scheme:
    """From the three settings that the observers and quantisers share."""
    formula = arguments.choice("quantization_formula", module.quantization_formula, FORMULAS)
    scheme = arguments.choice("quantization_scheme", module.quantization_scheme, SCHEMES)
    bits = arguments.integer("quantization_bit", module.quantization_bit, low=2, high=8)
    return Scheme(scheme if formula == "google" else formula, bits)


def slices(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[0], -1


def one_slice(shape: tuple[int, ...]) -> tuple[int, ...]:
    return 1, -1


class _Quantizer(Module):
    def __init__(
        self,
        quantization_formula: str = "google",
        quantization_bit: int = 8,
        quantization_scheme: str = "symmetric",
    ) -> None:
        super().__init__()
        self.quantization_formula = quantization_formula
        self.quantization_bit = quantization_bit
        self.quantization_scheme = quantization_scheme


class Quantization(_Quantizer):
    """Gives each value's level, ``clip(rint(x / d + z), low, high)``, in the input's own dtype.

    Ties go to even, and ``0 / 0`` is 0. With ``b`` bits:

    ================= ====================== ============== =================================
    formula, scheme   d                      z              low, high
    ================= ====================== ============== =================================
    google, symmetric ``scale``              0              ``-2**(b - 1)``, ``2**(b-1) - 1``
    google, affine    ``scale``              ``zero_point`` 0, ``2**b - 1``
    cambricon         ``2**trunc(scale[0])`` 0              as symmetric
    ================= ====================== ============== =================================

    Args:
        quantization_formula: ``"google"`` or ``"cambricon"``.
        quantization_bit: from 2 to 8.
        quantization_scheme: ``"symmetric"`` or ``"affine"``.

    >>> import spec_ref as flow
    >>> flow.nn.Quantization()(flow.tensor([1.3, -99.0]), flow.tensor([0.5]), flow.tensor([0.0]))
    tensor([   3., -128.], dtype=oneflow.float32)
    """

    def forward(self, input: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        """Quantise `input`, which has no gradient here, and so must not require one.

        Args:
            scale, zero_point: one element each, or one for each slice along axis 0.
        """
        if require_tensor(input, "input").requires_grad and is_grad_enabled():
            raise RuntimeError(
                "Quantization has no gradient; detach() the input, or use FakeQuantization"
            )
        return _quantized(input, scale, zero_point, scheme_of(self), restore=False)


class FakeQuantization(_Quantizer):
    """Moves each value to its level ``q`` of `Quantization`, and gives ``(q - z) * d``.

    The gradient passes straight through, also where a value saturates. The scale and zero point
    get none. The arguments are those of `Quantization`.

    >>> import spec_ref as flow
    >>> fake = flow.nn.FakeQuantization()
    >>> fake(flow.tensor([1.3, -99.0]), flow.tensor([0.5]), flow.tensor([0.0]))
    tensor([  1.5000, -64.0000], dtype=oneflow.float32)
    """

    def forward(self, input: Tensor, scale: Tensor, zero_point: Tensor) -> Tensor:
        """Quantise `input` and restore it.

        Args:
            scale, zero_point: one element each, or one for each slice along axis 0.
        """
        return _quantized(input, scale, zero_point, scheme_of(self), restore=True)


def _quantized(
    x: Tensor, scale: Tensor, zero_point: Tensor, scheme: Scheme, restore: bool
) -> Tensor:
    arguments.require_floating("input", require_tensor(x, "input"))
    require_tensor(scale, "scale")
    require_tensor(zero_point, "zero_point")
    require_together(input=x, scale=scale, zero_point=zero_point)
    used = {"scale": scale} | ({"zero_point": zero_point} if scheme.rule == "affine" else {})
    for name, tensor in used.items():
        arguments.require_floating(name, tensor)
        if tensor.numel() == 0:
            raise RuntimeError(f"{name} is empty")
    count = scale.numel()
    if count > 1 and not (count,) == (zero_point.numel(),) == x.shape[:1]:
        raise RuntimeError(
            f"scale has {count} elements and zero_point {zero_point.numel()}; both need one for "
            f"each slice along axis 0 of {tuple(x.shape)}"
        )

    count = 1 if scheme.rule == "cambricon" else count
    offsets = _first(count, zero_point) if scheme.rule == "affine" else None
    fold = slices if count > 1 else one_slice
    return apply(quantize, x, _first(count, scale), offsets, scheme, restore, fold=fold)


def _first(count: int, tensor: Tensor) -> Tensor:
    return tensor if tensor.shape == (count,) else tensor.detach().reshape(-1)[:count]
