"""Global tensors for the distributed clauses. Each rank draws the same values, by the case's id."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.numerics.checks import Mismatch, equal, same

SBPS = ("split-0", "split-1", "broadcast", "partial-sum")


class Ranks:
    """The job as one case sees it. An sbp goes by its name in `SBPS`."""

    def __init__(self, kit: Kit, device: str = "") -> None:
        self._kit, self._type = kit, kit.flow.device(device or kit.device).type
        self.rank, self.count = kit.flow.env.get_rank(), kit.flow.env.get_world_size()
        self.all = self.placement(range(self.count))
        self.uneven = 2 * self.count + 1
        """A length that gives the first rank more than the others."""

    def placement(self, ranks: Sequence[int]) -> Any:
        return self._kit.flow.placement(self._type, ranks=list(ranks))

    def sbp(self, name: str) -> Any:
        kind, _, dim = name.partition("split-")
        sbp = self._kit.flow.sbp
        return sbp.split(int(dim)) if dim else getattr(sbp, kind.replace("-", "_"))

    def piece(self, whole: np.ndarray, sbp: str) -> np.ndarray:
        """This rank's. As terms, the ranks after the first hold 1, 2, ..., so none is idle."""
        if sbp == "partial-sum":
            term = np.full_like(whole, self.rank) if self.rank else whole - sum(range(self.count))
            return np.asarray(term, whole.dtype)
        if sbp == "broadcast":
            return whole
        return np.array_split(whole, self.count, axis=int(sbp[-1]))[self.rank]

    def local(self, values: Any) -> Any:
        return self._kit.tensor(values, device=self._type)

    def spread(self, whole: Any, sbp: str) -> Any:
        """A global tensor on all ranks, made from their pieces."""
        values = whole if isinstance(whole, np.ndarray) else self._kit.array(whole)
        made = self.local(self.piece(values, sbp)).to_global(self.all, self.sbp(sbp))
        return self._kit.named(made, f"{values.dtype}{list(values.shape)} {sbp}")

    def expect(
        self, tensor: Any, whole: Any, sbp: str = "", dtype: str = "", on: Any = None
    ) -> None:
        """The global value, on every rank; and with `sbp`, that layout and this rank's piece."""
        kit = self._kit
        same(tensor.is_global, True)
        equal(
            (tensor.placement, tensor.dtype),
            (on or self.all, getattr(kit.flow, dtype or kit.dtype)),
        )
        values = kit.host(tensor)
        kit.expect_values(values, whole)
        equal(tuple(tensor.shape), values.shape)
        if sbp:
            equal(tuple(tensor.sbp), (self.sbp(sbp),))
        if sbp and sbp != "partial-sum" and on is None:
            try:
                kit.expect_values(kit.host(tensor.to_local()), self.piece(values, sbp))
            except Mismatch as mismatch:
                raise Mismatch(problem="this rank's piece is wrong", **mismatch.lines) from None

    def each(self, own: Any) -> list[Any]:
        """Every rank's integers, on every rank."""
        row = self._kit.tensor(np.array([own], np.int64), device="cpu")
        everywhere = self._kit.flow.placement("cpu", ranks=list(range(self.count)))
        return row.to_global(everywhere, self.sbp("split-0")).numpy().tolist()


class SplitBatchKit(Kit):
    """Its modules are broadcast, and its inputs are global.

    An input is split along the axis whose length is `batch`, and is broadcast if it has none.
    """

    @cached_property
    def ranks(self) -> Ranks:
        return Ranks(self.on(self.backend))

    @property
    def batch(self) -> int:
        """It is uneven, and no other length of a usual sample."""
        return 4 * self.ranks.count + 3

    def sbp_of(self, shape: Sequence[int]) -> str:
        lengths = tuple(shape)
        return f"split-{lengths.index(self.batch)}" if self.batch in lengths else "broadcast"

    def input(self, values: Any, layout: str = "dense", **options: Any) -> Any:
        self.inputs.append(values)
        sbp = self.sbp_of(values.shape)
        return self.named(self.ranks.spread(values, sbp), f"{list(values.shape)} {sbp}")

    def assign(self, target: Any, values: Any) -> None:
        with self.flow.no_grad():
            target.copy_(self.ranks.spread(values, "broadcast"))

    def _placed(self, module: Any) -> Any:
        everywhere = self.ranks.all, self.ranks.sbp("broadcast")
        module = super()._placed(module).to_global(*everywhere)
        for name, value in vars(module).items():  # Such as a pos_weight, which is no buffer.
            if isinstance(value, self.flow.Tensor):
                vars(module)[name] = value.to_global(*everywhere)
        return module

    def on_device(self, tensor: Any, device: str = "") -> None:
        equal((tensor.is_global, tensor.placement), (True, self.ranks.all))
