"""MovingAverageMinMaxObserver and MinMaxObserver."""

from __future__ import annotations

from spec_ref.core import dtypes, global_tensors
from spec_ref.core.apply import apply
from spec_ref.core.autograd import no_grad
from spec_ref.core.creation import zeros
from spec_ref.core.placement import broadcast, split
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.core.values import Values
from spec_ref.kernels.observer import Observation, observe, observe_slices
from spec_ref.nn import arguments
from spec_ref.nn.module import Module
from spec_ref.nn.quantization import one_slice, scheme_of, slices

# Buffers that hold 0 take a batch's extremes unblended.
FIRST_UPDATE = Observation("affine", bits=8, momentum=0, training=True, last_step=0)


class MovingAverageMinMaxObserver(Module):
    """Follows the range of its inputs during training, and returns how to quantise them.

    An update blends the batch into the buffers ``moving_max`` and ``moving_min`` as
    ``momentum * old + (1 - momentum) * new``; a buffer that holds 0 takes the new value. Google's
    affine scheme follows the maximum and minimum. Otherwise both follow ``max(abs(x))``.

    With ``b`` bits, ``hi = moving_max`` and ``lo = moving_min``:

    ================= ============================= ======================================
    formula, scheme   scale                         zero point
    ================= ============================= ======================================
    google, symmetric ``hi / (2**(b - 1) - 1)``     0
    google, affine    ``(hi - lo) / (2**b - 1)``    ``-round(lo / scale)``, ties away from
                                                    0; or 0 if the scale is 0
    cambricon         ``floor(log2(hi)) - (b - 2)`` 0
    ================= ============================= ======================================

    Args:
        stop_update_after_iters: the last training step that updates the buffers.
        quantization_formula: ``"google"`` or ``"cambricon"``.
        quantization_bit: from 2 to 8.
        quantization_scheme: ``"symmetric"`` or ``"affine"``.
        momentum: the weight of the old value.

    >>> import spec_ref as flow
    >>> observer = flow.nn.MovingAverageMinMaxObserver(quantization_bit=2)
    >>> observer(flow.tensor([-4.0, 1.0]), flow.tensor([0]))
    (tensor([4.], dtype=oneflow.float32), tensor([0.], dtype=oneflow.float32))
    """

    def __init__(
        self,
        stop_update_after_iters: int = 1,
        quantization_formula: str = "google",
        quantization_bit: int = 8,
        quantization_scheme: str = "symmetric",
        momentum: float = 0.95,
    ) -> None:
        super().__init__()
        self.stop_update_after_iters = stop_update_after_iters
        self.quantization_formula = quantization_formula
        self.quantization_bit = quantization_bit
        self.quantization_scheme = quantization_scheme
        self.momentum = momentum
        self.register_buffer("moving_max", zeros(1))
        self.register_buffer("moving_min", zeros(1))

    @no_grad()
    def reset_running_stats(self) -> None:
        """Set both buffers to 0, in place."""
        self.moving_max.zero_()
        self.moving_min.zero_()

    def forward(self, input: Tensor, current_train_step: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``(scale, zero_point)``, each of shape ``(1,)`` and without a gradient.

        Args:
            input: any shape but an empty one, in the buffers' dtype.
            current_train_step: int64 of shape ``(1,)``.
        """
        observation, step = self._observation(), current_train_step
        high, low = self._slot("moving_max"), self._slot("moving_min")
        _check_operands(input, step, high, low)
        x = _extremes(input) if input.is_global else input
        return apply(observe, x, step, high, low, observation, updates=observation.training)

    def _observation(self) -> Observation:
        scheme = scheme_of(self)
        return Observation(
            rule=scheme.rule,
            bits=scheme.bits,
            momentum=arguments.real("momentum", self.momentum),
            training=bool(self.training),
            last_step=arguments.integer("stop_update_after_iters", self.stop_update_after_iters),
        )


class MinMaxObserver(Module):
    """Returns how to quantise its input, from that input alone.

    The scale and zero point are those of `MovingAverageMinMaxObserver` after a first update,
    except that the zero point rounds ties to even.

    Args:
        quantization_formula: ``"google"`` or ``"cambricon"``.
        quantization_bit: from 2 to 8.
        quantization_scheme: ``"symmetric"`` or ``"affine"``.
        per_layer_quantization: if False, observe each slice along axis 0 on its own. Only the
            google formula can.

    >>> import spec_ref as flow
    >>> observer = flow.nn.MinMaxObserver(quantization_bit=2, per_layer_quantization=False)
    >>> observer(flow.tensor([[-4.0, 1.0], [2.0, 3.0]]))[0]
    tensor([4., 3.], dtype=oneflow.float32)
    """

    def __init__(
        self,
        quantization_formula: str = "google",
        quantization_bit: int = 8,
        quantization_scheme: str = "symmetric",
        per_layer_quantization: bool = True,
    ) -> None:
        super().__init__()
        self.quantization_formula = quantization_formula
        self.quantization_bit = quantization_bit
        self.quantization_scheme = quantization_scheme
        self.per_layer_quantization = per_layer_quantization

    def forward(self, input: Tensor) -> tuple[Tensor, Tensor]:
        """Return ``(scale, zero_point)``, without a gradient, of shape ``(1,)`` or ``(N,)``."""
        scheme = scheme_of(self)
        _check_input(input)
        if self.per_layer_quantization:
            x = (
                global_tensors.gathered(Tensor.detach, _extremes(input))
                if input.is_global
                else input
            )
            return apply(observe_slices, x, scheme, fold=one_slice)
        if scheme.rule == "cambricon":
            raise NotImplementedError("the cambricon formula needs per_layer_quantization=True")
        if input.ndim == 0:
            raise RuntimeError("a 0-d tensor has no slices; use per_layer_quantization=True")
        return apply(observe_slices, input, scheme, fold=slices)


def _check_input(input: Tensor) -> None:
    arguments.require_floating("input", require_tensor(input, "input"))
    if input.numel() == 0:
        raise RuntimeError(f"cannot observe an empty tensor, of shape {tuple(input.shape)}")


def _check_operands(input: Tensor, step: Tensor, moving_max: Tensor, moving_min: Tensor) -> None:
    _check_input(input)
    if require_tensor(step, "current_train_step").dtype is not dtypes.int64 or step.shape != (1,):
        raise RuntimeError(
            "current_train_step must be int64 of shape (1,), "
            f"got {step.dtype} of shape {tuple(step.shape)}"
        )
    for name, buffer in (("moving_max", moving_max), ("moving_min", moving_min)):
        if require_tensor(buffer, name).shape != (1,):
            raise RuntimeError(f"{name} must have shape (1,), got {tuple(buffer.shape)}")
        arguments.require_floating(name, buffer)


def _extremes(input: Tensor) -> Tensor:
    """The greatest and least value of each piece, which stand for all of a global tensor."""

    def of_piece(x: Tensor) -> Tensor:
        pair = Tensor._of(Values.full([2], 0, x.dtype, x.device))
        step = zeros(1, dtype=dtypes.int64, device=x.device)
        apply(observe, x, step, pair[:1], pair[1:], FIRST_UPDATE, updates=True)
        return pair

    sbp = global_tensors.layout_of(input).summed().sbp
    side_by_side = tuple(entry if entry == broadcast else split(0) for entry in sbp)
    return global_tensors.on_pieces(of_piece, [(input.detach(), sbp)], side_by_side)
