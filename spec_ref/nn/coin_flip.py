"""CoinFlip."""

from __future__ import annotations

import numpy as np

from spec_ref.core import ranks
from spec_ref.core.devices import CPU, DeviceLike
from spec_ref.core.placement import Placement
from spec_ref.core.tensor import Tensor
from spec_ref.core.values import Values
from spec_ref.limits import Limit
from spec_ref.nn import arguments, sources
from spec_ref.nn.stateful import StatefulModule

BATCH_SIZE = Limit("batch_size", 2**24, "flips")


class CoinFlip(StatefulModule):
    """Draws int8 zeros and ones of shape ``(batch_size,)``, such as `CropMirrorNormalize` takes.

    Args:
        batch_size: how many; with a placement, over all ranks.
        random_seed: None takes fresh entropy.
        probability: of a 1.
        device: only the CPU.
        placement, sbp: instead of `device`, to give a global tensor.

    >>> import spec_ref as flow
    >>> flow.nn.CoinFlip(3, probability=1)()
    tensor([1, 1, 1], dtype=oneflow.int8)
    """

    _STATE = ("_random",)

    def __init__(
        self,
        batch_size: int = 1,
        random_seed: int | None = None,
        probability: float = 0.5,
        device: DeviceLike | None = None,
        placement: Placement | None = None,
        sbp: sources.SbpArgument = None,
    ) -> None:
        super().__init__()
        self.batch_size = batch_size
        self.probability = probability
        self.device = CPU if device is None and placement is None else device
        self.placement = placement
        self.sbp = sources.checked_sbp(device, placement, sbp)
        where = str(self.device) if placement is None else placement.type
        if where.partition(":")[0] != "cpu":
            raise AssertionError(f"coins are flipped on the CPU, not on {where}; move the result")
        self.seed, self.has_seed = sources.seed_attributes(random_seed)
        self._random: np.random.Generator | None = None

    def forward(self) -> Tensor:
        """The next flips."""
        size = arguments.integer("batch_size", self.batch_size, low=0)
        BATCH_SIZE.check(size)
        if not 0 <= arguments.real("probability", self.probability) <= 1:
            raise ValueError(f"probability must be from 0 to 1, got {self.probability}")
        layout = sources.batch_layout(self.placement, self.sbp, size)
        with self._lock:
            if self._random is None:
                self._random = sources.generator(self.seed if self.has_seed else None, layout)
            draws = self._random.random(layout.piece_shape(ranks.world().rank) if layout else size)
        return Tensor._of(Values.from_host((draws < self.probability).astype(np.int8)), layout)
