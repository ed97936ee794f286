"""What the instance and batch norms share: their arguments, parameters and running statistics."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.core import dtypes
from spec_ref.core.autograd import no_grad
from spec_ref.core.creation import ones, zeros
from spec_ref.core.tensor import Tensor
from spec_ref.nn import arguments
from spec_ref.nn.module import Module
from spec_ref.nn.parameter import Parameter

STATE = ("weight", "bias", "running_mean", "running_var")


class _NormBase(Module):
    _ranks: tuple[int, ...]
    """The numbers of axes that its input may have."""

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-05,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
    ) -> None:
        super().__init__()
        self.num_features = num_features
        self.eps = eps
        self.momentum = momentum
        self.affine = affine
        self.track_running_stats = track_running_stats
        tracks = track_running_stats
        self.register_parameter("weight", Parameter(ones(num_features)) if affine else None)
        self.register_parameter("bias", Parameter(zeros(num_features)) if affine else None)
        self.register_buffer("running_mean", zeros(num_features) if tracks else None)
        self.register_buffer("running_var", ones(num_features) if tracks else None)
        self.register_buffer("num_batches_tracked", zeros(dtype=dtypes.int64) if tracks else None)

    def reset_running_stats(self) -> None:
        """Set the running mean and the counter to 0 and the running variance to 1, in place."""
        self._fill(running_mean=0, running_var=1, num_batches_tracked=0)

    def reset_parameters(self) -> None:
        """Reset the running statistics, and set the weight to 1 and the bias to 0, in place."""
        self.reset_running_stats()
        self._fill(weight=1, bias=0)

    @no_grad()
    def _fill(self, **values: int) -> None:
        for name, value in values.items():
            if getattr(self, name) is not None:
                getattr(self, name).fill_(value)

    def _check_input_dim(self, input: Tensor) -> None:
        """Raise ValueError unless `input` has this class's number of axes."""
        if input.ndim not in self._ranks:
            due = " or ".join(f"{rank}D" for rank in self._ranks)
            raise ValueError(f"expected {due} input (got {input.ndim}D input)")

    def _checked_state(self, x: Tensor) -> list[Any]:
        """The weight, bias, running mean and running variance. Each fits `x`, or is None."""
        state, channels = [None] * len(STATE), arguments.floating_shape("x", x)[1]
        for place, name in enumerate(STATE if self.track_running_stats else STATE[:2]):
            tensor = state[place] = self._slot(name)
            if tensor is not None and arguments.floating_shape(name, tensor) != (channels,):
                raise ValueError(
                    f"the input has {channels} channels, but num_features is "
                    f"{self.num_features} and {name} has shape {tuple(tensor.shape)}"
                )
        return state

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Load as any module does, but take a missing ``num_batches_tracked`` as 0."""
        if self.num_batches_tracked is not None:
            state_dict.setdefault(prefix + "num_batches_tracked", np.zeros((), np.int64))
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )

    def extra_repr(self) -> str:
        """The constructor's arguments."""
        return (
            f"{self.num_features}, eps={self.eps}, momentum={self.momentum}, "
            f"affine={self.affine}, track_running_stats={self.track_running_stats}"
        )
