"""A tensor's state without its operations: what the tape and the sharding rules work on."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from spec_ref.core import operations
from spec_ref.core.autograd import Edge, Node
from spec_ref.core.devices import Device
from spec_ref.core.dtypes import DType
from spec_ref.core.hooks import RemovableHandle
from spec_ref.core.memory_format import MemoryFormat, checked_format
from spec_ref.core.placement import Layout, Placement, Sbp
from spec_ref.core.size import Size
from spec_ref.core.values import Values

T = TypeVar("T", bound="TensorBase")

Step = tuple[Callable[[Values, Any], operations.Result], Any]
"""An operation that gives a view, and its argument."""


class View(NamedTuple):
    """How a tensor came to share another's memory."""

    base: TensorBase
    base_history: Edge | None
    """The one that the view's own history rests on. A change in place gives the base another."""
    steps: tuple[Step, ...] | None
    """From the base to the view. None if its history cannot be made anew from them."""


# Not an ABC, whose metaclass would slow the isinstance check that each layer makes on its input.
class TensorBase(Generic[T]):
    """Values on a device, with their layout and history. `T` is the class of results."""

    _values: Values
    """Of a global tensor, this rank's piece."""
    _layout: Layout | None = None
    _requires_grad = False
    _grad: T | None = None
    _history: Edge | None = None
    _accumulator: Node | None = None
    _is_spare = False
    """It is a gradient that nobody else has seen, so a leaf may keep it without a copy."""
    _view_of: View | None = None
    _retention: RemovableHandle | None = None
    """Of the hook that keeps its gradient, after `retain_grad`."""

    @staticmethod
    @abstractmethod
    def _of(values: Values, layout: Layout | None = None) -> T:
        """A new tensor with no history. It is a plain one, even if called on a parameter."""

    # Description

    @property
    def shape(self) -> Size:
        return Size((self._layout or self._values).shape)

    @property
    def ndim(self) -> int:
        return len((self._layout or self._values).shape)

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def device(self) -> Device:
        if self._layout is not None:
            raise RuntimeError("a global tensor has a placement, not a device")
        return self._values.device

    def size(self, dim: int | None = None, *, idx: int | None = None) -> Any:
        dim = idx if dim is None else dim  # OneFlow's name for it.
        return self.shape if dim is None else self.shape[operations.axis_number(dim, self.ndim)]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self._values.size if self._layout is None else self.shape.numel()

    def stride(self, dim: int | None = None) -> Any:
        strides = self._values.strides
        return strides if dim is None else strides[operations.axis_number(dim, self.ndim)]

    def storage_offset(self) -> int:
        return self._values.offset

    def is_contiguous(self, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> bool:
        if checked_format(memory_format) is MemoryFormat.channels_last:
            return self._values.is_channels_last
        return self._values.is_contiguous

    def is_floating_point(self) -> bool:
        return self._values.dtype.is_floating_point

    # History

    @property
    def requires_grad(self) -> bool:
        if self._view_of is None:
            return self._requires_grad or self._history is not None
        return self._requires_grad or not self.is_leaf

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and not self.is_floating_point():
            raise RuntimeError(f"only floating tensors can require a gradient, not {self.dtype}")
        if not wanted and not self.is_leaf:
            raise RuntimeError("only a leaf can stop requiring a gradient; use detach()")
        if self.is_leaf:
            self._requires_grad = bool(wanted)
            if wanted and (view := self._view_of) is not None:
                self._history = None
                self._view_of = View(view.base, view.base._history, None)

    @property
    def is_leaf(self) -> bool:
        view = self._view_of
        if view is not None and view.steps and view.base._history is not view.base_history:
            return view.base._history is None
        return self._history is None

    def _become_view_of(self, source: TensorBase[T], step: Step | None = None) -> None:
        # A trainable leaf is the base of its views, even if it is a view itself.
        if source._view_of is None or source._requires_grad:
            self._view_of = View(source, source._history, step and (step,))
        else:
            base, history, steps = source._view_of
            self._view_of = View(base, history, steps and step and (*steps, step))

    # Layout

    @property
    def is_global(self) -> bool:
        return self._layout is not None

    @property
    def is_local(self) -> bool:
        return self._layout is None

    @property
    def placement(self) -> Placement:
        return self._require_layout("placement").placement

    @property
    def sbp(self) -> tuple[Sbp, ...]:
        return self._require_layout("sbp").sbp

    def _require_layout(self, member: str) -> Layout:
        if self._layout is None:
            raise RuntimeError(f"{member} needs a global tensor, and this one is local")
        return self._layout
