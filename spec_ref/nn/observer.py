"""MovingAverageMinMaxObserver."""

from __future__ import annotations

from spec_ref.core import dtypes
from spec_ref.core.autograd import no_grad
from spec_ref.core.creation import zeros
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.kernels.observer import Observation
from spec_ref.nn import arguments
from spec_ref.nn.module import Module

FORMULAS = ("google", "cambricon")
SCHEMES = ("symmetric", "affine")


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
        observation = self._observation()
        self._check_operands(input, current_train_step)
        x, high, low = input._values.contiguous(), self.moving_max._values, self.moving_min._values
        step = current_train_step._values
        results = x.kernels.observe(x.array, step.array, high.array, low.array, observation)
        if observation.training:
            high.written_through(high)
            low.written_through(low)
        layout = input._layout and input._layout.fitted(0)
        scale, zero_point = (Tensor._of(x.beside(array), layout) for array in results)
        return scale, zero_point

    def _observation(self) -> Observation:
        formula = arguments.choice("quantization_formula", self.quantization_formula, FORMULAS)
        scheme = arguments.choice("quantization_scheme", self.quantization_scheme, SCHEMES)
        return Observation(
            rule=scheme if formula == "google" else formula,
            bits=arguments.integer("quantization_bit", self.quantization_bit, low=2, high=8),
            momentum=arguments.real("momentum", self.momentum),
            training=bool(self.training),
            last_step=arguments.integer("stop_update_after_iters", self.stop_update_after_iters),
        )

    def _check_operands(self, input: Tensor, step: Tensor) -> None:
        arguments.require_floating("input", require_tensor(input, "input"))
        if require_tensor(step, "current_train_step").dtype is not dtypes.int64 or step.shape != (
            1,
        ):
            raise RuntimeError(
                "current_train_step must be int64 of shape (1,), "
                f"got {step.dtype} of shape {tuple(step.shape)}"
            )
        if input.numel() == 0:
            raise RuntimeError(f"cannot observe an empty tensor, of shape {tuple(input.shape)}")
        buffers = {"moving_max": self.moving_max, "moving_min": self.moving_min}
        for name, buffer in buffers.items():
            if require_tensor(buffer, name).shape != (1,):
                raise RuntimeError(f"{name} must have shape (1,), got {tuple(buffer.shape)}")
            if buffer.dtype is not input.dtype:
                raise RuntimeError(
                    f"input is {input.dtype} but {name} is {buffer.dtype}; convert one with .to()"
                )
        require_together(input=input, current_train_step=step, **buffers)
