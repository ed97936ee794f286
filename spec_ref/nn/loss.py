"""Losses."""

from __future__ import annotations

from spec_ref.core import dtypes
from spec_ref.core.apply import apply
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.kernels.loss import cross_entropy
from spec_ref.nn import arguments
from spec_ref.nn.module import Module

__all__ = ["CrossEntropyLoss"]

REDUCTIONS = ("none", "mean", "sum")


class CrossEntropyLoss(Module):
    r"""The negative logarithm of the probability that the softmax of the scores gives the target.

    .. math:: \ell = -\sum_c \text{weight}_c \, q_c \log \operatorname{softmax}(x)_c, \quad
        q_c = (1 - \epsilon)\,t_c + \epsilon / C

    where :math:`t` is the target's probabilities, or 1 at its class and 0 elsewhere.

    Args:
        weight: one for each class. It is a buffer.
        ignore_index: a target of this class has no loss and no gradient.
        reduction: ``"none"``, ``"sum"`` or ``"mean"``. A mean divides by the weights of the
            targets that are not ignored, or with probabilities by the number of losses.
        label_smoothing: :math:`\epsilon`, from 0 to 1.

    >>> import spec_ref as flow
    >>> flow.nn.CrossEntropyLoss()(flow.tensor([[0.0, 0.0]]), flow.tensor([1]))
    tensor(0.6931, dtype=oneflow.float32)
    """

    def __init__(
        self,
        weight: Tensor | None = None,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.ignore_index = ignore_index
        self.reduction = reduction
        self.label_smoothing = label_smoothing
        self._settings()

    def _settings(self) -> tuple[int, float, str]:
        smoothing = arguments.real("label_smoothing", self.label_smoothing)
        if not 0 <= smoothing <= 1:
            raise ValueError(f"label_smoothing must be from 0 to 1, got {smoothing}")
        ignored = arguments.integer("ignore_index", self.ignore_index, -(2**63), 2**63 - 1)
        return ignored, smoothing, arguments.choice("reduction", self.reduction, REDUCTIONS)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        """The loss.

        Args:
            input: scores ``(N, C, *rest)``, or ``(C,)``.
            target: int32 or int64 classes ``(N, *rest)``, or probabilities shaped like `input`.
        """
        arguments.require_floating("input", require_tensor(input, "input"))
        require_tensor(target, "target")
        if input.ndim == 1:
            return CrossEntropyLoss.forward(self, input[None], target[None]).reshape(())
        shape = tuple(input.shape)
        if input.ndim == 0 or shape[1] == 0:
            raise RuntimeError(f"input must have an axis of at least one class, got {shape}")
        if not (target.is_floating_point() or target.dtype in (dtypes.int32, dtypes.int64)):
            raise RuntimeError(f"target must be int32, int64 or floating, got {target.dtype}")
        due = shape if target.is_floating_point() else (shape[0], *shape[2:])
        if target.shape != due:
            raise RuntimeError(
                f"for an input of {shape}, a target of {target.dtype} must have shape {due}, "
                f"got {tuple(target.shape)}"
            )
        if (weight := self.weight) is not None:
            arguments.require_floating("weight", weight)
            if weight.shape != shape[1:2]:
                raise RuntimeError(f"weight must have shape {shape[1:2]}: {tuple(weight.shape)}")
        return apply(cross_entropy, input, target, weight, *self._settings())
