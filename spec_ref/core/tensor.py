"""Tensor: the methods and operators that a user calls."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from spec_ref.core import dtypes, exchange, global_tensors, operations, redistribution, size, views
from spec_ref.core.autograd import Edge, Node, run_backward
from spec_ref.core.devices import CPU, Device, DeviceLike, as_device
from spec_ref.core.dtypes import DType
from spec_ref.core.memory_format import MemoryFormat
from spec_ref.core.operations import Result
from spec_ref.core.placement import Layout, Placement, Sbp, checked_sbp
from spec_ref.core.printing import tensor_text
from spec_ref.core.size import Size
from spec_ref.core.tape import gradient_edge, record, retain_gradient
from spec_ref.core.tensor_base import TensorBase
from spec_ref.core.values import Values, broadcast_shape
from spec_ref.kernels import dlpack

T = TypeVar("T", bound="Tensor")
Number: TypeAlias = builtins.float
Operand: TypeAlias = "Tensor | Number"
NUMBERS = (int, np.integer, np.bool_, *operations.FLOATS)


class Tensor(TensorBase["Tensor"]):
    """An array on a device. ``Tensor(data)`` and ``Tensor(*sizes)`` make one of float32."""

    # NumPy must defer to the reflected operators, or ``np.float32(2) * x`` would lose x's history.
    __array_ufunc__ = None

    if TYPE_CHECKING:  # `spec_ref.functions` adds most of the methods.

        def __getattr__(self, name: str) -> Any: ...

        __add__: Callable[..., Tensor]
        __radd__: Callable[..., Tensor]
        __sub__: Callable[..., Tensor]
        __rsub__: Callable[..., Tensor]
        __mul__: Callable[..., Tensor]
        __rmul__: Callable[..., Tensor]
        __truediv__: Callable[..., Tensor]
        __rtruediv__: Callable[..., Tensor]
        __floordiv__: Callable[..., Tensor]
        __pow__: Callable[..., Tensor]
        __rpow__: Callable[..., Tensor]
        __mod__: Callable[..., Tensor]
        __and__: Callable[..., Tensor]
        __or__: Callable[..., Tensor]
        __neg__: Callable[..., Tensor]
        __invert__: Callable[..., Tensor]
        __eq__: Callable[..., Any]
        __ne__: Callable[..., Any]
        __matmul__: Callable[..., Tensor]
        __lt__: Callable[..., Tensor]
        __le__: Callable[..., Tensor]
        __gt__: Callable[..., Tensor]
        __ge__: Callable[..., Tensor]

    def __init__(self, *data: Any, device: DeviceLike | None = None) -> None:
        if len(data) == 1 and not isinstance(data[0], (int, np.integer, Size)):
            host = np.array(data[0], dtype=np.float32)
        else:
            host = np.zeros(size.lengths(data or [0]), dtype=np.float32)
        self._values = Values.from_host(host, CPU if device is None else as_device(device))

    @staticmethod
    def _of(values: Values, layout: Layout | None = None) -> Tensor:
        tensor = object.__new__(Tensor)
        tensor._values, tensor._layout = values, layout
        return tensor

    # Python and NumPy values

    def __len__(self) -> int:
        if self.ndim == 0:
            raise TypeError("a 0-d tensor has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[row] for row in range(len(self)))

    def __repr__(self) -> str:
        if self.dtype is dtypes.tensor_buffer:
            return f"tensor(<arrays>, size={tuple(self.shape)}, dtype={self.dtype})"
        self._values.require_numeric("print")
        notes = []
        if self._layout is not None:
            notes += [f"placement={self.placement}", f"sbp={self.sbp}"]
        elif self.device.type != "cpu":
            notes.append(f"device='{self.device}'")
        notes.append(f"dtype={self.dtype}")
        if self.requires_grad:
            notes.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
        return tensor_text(self._whole(), notes)

    def _whole(self) -> np.ndarray:
        if self._layout is None:
            return self._values.host()
        return redistribution.whole(self._values, self._layout).host()

    def numpy(self) -> Any:
        """The values, sharing memory on the CPU. A tensor buffer gives a list of arrays.

        A global tensor gives its whole value on every rank, so all of them must ask.
        """
        if self.dtype is dtypes.tensor_buffer:
            arrays = self._whole()
            writable = np.frompyfunc(lambda a: a if a.flags.writeable else a.copy(), 1, 1)
            return writable(arrays, out=np.empty_like(arrays)).tolist()
        self._values.require_numeric("take the values of")
        return self._whole().view()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return (np.array if copy else np.asarray)(self.numpy(), dtype=dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return dlpack.capsule_of(exchange.exported(self), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._values.array.__dlpack_device__()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not hasattr(type(self._values.array), "__cuda_array_interface__"):
            raise AttributeError(f"a tensor on {self._values.device} has no CUDA array interface")
        return exchange.exported(self).__cuda_array_interface__

    def tolist(self) -> Any:
        return np.asarray(self).tolist()

    def item(self) -> Any:
        if self.numel() != 1:
            raise RuntimeError(f"only a tensor of one element is a number; this has {self.numel()}")
        return np.asarray(self).item()

    def __bool__(self) -> bool:
        return bool(self.item())

    def __float__(self) -> Number:
        return builtins.float(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __index__(self) -> int:
        if self.ndim or self.dtype.numpy.kind not in "iu":
            raise TypeError("only a 0-d integer tensor can stand for a length or an index")
        return int(self)

    def __getstate__(self) -> dict[str, Any]:
        values = self._values
        return {
            "version": 1,
            "data": self._whole(),
            "dtype": values.dtype,
            "device": values.device,
            "on_default_device": values.device is Device(values.device.type),
            "layout": self._layout,
            "requires_grad": self.requires_grad,
            "attributes": {name: value for name, value in vars(self).items() if name[0] != "_"},
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        device, layout = state["device"], state["layout"]
        # What was on the writer's own device goes to the reader's, who may be another rank.
        if state.get("on_default_device"):
            device = Device(device.type)
        elif layout is not None:
            device = redistribution.own_device(device.type, device)
        self._values = Values.from_host(state["data"], device, state["dtype"])
        self._layout, self._requires_grad = layout, state["requires_grad"]
        if layout is not None:
            self._values = redistribution.own_piece(self._values, layout)
        vars(self).update(state["attributes"])

    # Gradients

    def requires_grad_(self: T, requires_grad: bool = True) -> T:
        self.requires_grad = requires_grad
        return self

    @property
    def grad(self) -> Tensor | None:
        return self._grad

    @grad.setter
    def grad(self, gradient: Tensor | None) -> None:
        if gradient is not None:
            mine, theirs = self._summary(), require_tensor(gradient, "grad")._summary()
            if mine != theirs:
                raise RuntimeError(f"a tensor of {mine} cannot have a gradient of {theirs}")
        self._grad = gradient

    def _summary(self) -> str:
        where = self._values.device if self._layout is None else f"{self.placement} as {self.sbp}"
        return f"shape {tuple(self.shape)}, {self.dtype}, on {where}"

    @property
    def data(self) -> Tensor:
        """The same memory, outside autograd. Assigning swaps the values and keeps the object."""
        return Tensor._of(self._values.untracked(), self._layout)

    @data.setter
    def data(self, source: Tensor) -> None:
        if self.requires_grad and not require_tensor(source, "data").is_floating_point():
            raise RuntimeError(f"a tensor that requires a gradient cannot hold {source.dtype}")
        self._values, self._layout = require_tensor(source, "data")._values, source._layout
        self._view_of = None
        if self._grad is not None and self._grad._summary() != self._summary():
            self._grad = None

    def detach(self) -> Tensor:
        """The same memory, with no history."""
        return Tensor._of(self._values, self._layout)

    @property
    def grad_fn(self) -> Node | None:
        follows_base = self._view_of is not None and self._view_of.steps and not self.is_leaf
        edge = gradient_edge(self) if follows_base else None if self.is_leaf else self._history
        return None if edge is None else edge.node

    def retain_grad(self) -> None:
        """Have backward passes fill ``grad`` of this tensor, though it is not a leaf."""
        if gradient_edge(self) is None:
            raise RuntimeError("only a tensor that requires a gradient can retain one")
        retain_gradient(self)

    def backward(self, gradient: Tensor | None = None, retain_graph: bool = False) -> None:
        """Add the gradient of this tensor into ``grad`` of each leaf that it depends on."""
        run_backward(*self._seeded(gradient), retain_graph)

    def _seeded(self, gradient: Tensor | None) -> tuple[Edge, Tensor]:
        """Where a backward pass from this tensor starts, and with what."""
        edge = gradient_edge(self)
        if edge is None:
            raise RuntimeError("this tensor depends on none that requires a gradient")
        layout = self._layout and self._layout.summed()
        if gradient is None:
            if self.numel() != 1:
                raise RuntimeError(f"backward on {self.shape} needs a gradient of that shape")
            seed = Values.full(self._values.shape, 1, self.dtype, self._values.device)
        elif require_tensor(gradient, "gradient").shape != self.shape:
            raise RuntimeError(f"the gradient has {gradient.shape}, the tensor {self.shape}")
        elif gradient.is_global != self.is_global:
            raise RuntimeError("a tensor and its gradient must be both global or both local")
        else:
            gradient = (
                global_tensors.redistributed(gradient.detach(), layout) if layout else gradient
            )
            seed = gradient._values.like(self._values)
        return edge, Tensor._of(seed, layout)

    # Conversion

    def to(
        self, *targets: Any, device: Any = None, dtype: Any = None, copy: bool = False
    ) -> Tensor:
        """Convert to a device, a dtype, both, or those of a tensor; self if nothing changes.

        Unless `copy` is set, a tensor without a gradient keeps its memory on moving from the CPU
        to a device that works in the same memory.
        """
        for target in targets:
            if isinstance(target, Tensor):
                device, dtype = target._values.device, target.dtype
            elif isinstance(target, DType):
                dtype = target
            elif target is not None:
                device = target
        device = self._values.device if device is None else as_device(device)
        dtype = self.dtype if dtype is None else dtypes.checked(dtype)
        if device == self._values.device and dtype is self.dtype:
            return self.clone() if copy else self
        source, layout = self, self._layout
        if layout is not None:
            # Rounding each term of a sum is not rounding the sum.
            layout = layout if dtype is self.dtype else layout.summed()
            source, layout = global_tensors.redistributed(self, layout), layout.on(device.type)
            device = redistribution.own_device(device.type, device)
            if device == self._values.device and dtype is self.dtype:
                return self.clone() if copy else self
        may_share = dtype is self.dtype and not (copy or self.requires_grad)
        if may_share and (shared := source._values.shared_with(device)):
            # Not marked as a view, or it would refuse updates that a copy elsewhere takes.
            return Tensor._of(shared, layout)
        values = source._values.cast(dtype).moved(device)
        return record(operations.identity("to", values, layout), source)

    def cpu(self) -> Tensor:
        return self.to(CPU)

    def cuda(self, device: DeviceLike | None = None) -> Tensor:
        target = as_device("cuda" if device is None else device)
        if target.type != "cuda":
            raise RuntimeError(f"cuda() needs a CUDA device, got {target}")
        return self.to(target)

    def half(self) -> Tensor:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Tensor:
        return self.to(dtypes.bfloat16)

    def float(self) -> Tensor:
        return self.to(dtypes.float32)

    def double(self) -> Tensor:
        return self.to(dtypes.float64)

    def clone(self) -> Tensor:
        return record(operations.identity("clone", self._values.clone(), self._layout), self)

    def contiguous(self, memory_format: MemoryFormat = MemoryFormat.contiguous_format) -> Tensor:
        """Itself or a copy. With ``flow.channels_last`` axis 1 varies fastest; the shape stays."""
        if self.is_contiguous(memory_format):
            return self
        if memory_format is MemoryFormat.channels_last and self.ndim < 3:
            raise RuntimeError(f"channels_last needs three axes or more, got {tuple(self.shape)}")
        values = self._values.clone(memory_format is MemoryFormat.channels_last)
        return record(operations.identity("clone", values, self._layout), self)

    # Views

    def __getitem__(self, key: Any) -> Tensor:
        return self._viewed(operations.select, key)

    def permute(self, *axes: Any, dims: Any = None) -> Tensor:
        return self._viewed(operations.permute, size.integers(axes, dims))

    def reshape(self, *lengths: Any, shape: Any = None) -> Tensor:
        return self._viewed(operations.reshape, size.integers(lengths, shape))

    def _viewed(self, operation: Callable[[Values, Any], Result], how: Any) -> Tensor:
        if self._layout is not None:
            return global_tensors.gathered(lambda whole: whole._viewed(operation, how), self)
        return record(operation(self._values, how), self, step=(operation, how))

    # Operands

    def _operand(self, other: Operand) -> Tensor:
        if isinstance(other, NUMBERS):
            return self._copies_of(operations.scalar_operand(other, self._values))
        return require_tensor(other, "the other operand")

    def _copies_of(self, values: Values) -> Tensor:
        """A tensor that is global if this one is, from values that every rank has."""
        if self._layout is None:
            return Tensor._of(values)
        layout = replace(self._layout.copied(), shape=values.shape)
        return Tensor._of(redistribution.own_piece(values, layout), layout)

    def __contains__(self, element: Any) -> bool:
        return bool(np.asarray(self == element).any())

    # Changes in place

    def copy_(self: T, source: Tensor | np.ndarray) -> T:
        """Copy in `source`, converted to this tensor's dtype and device."""
        if isinstance(source, (np.ndarray, np.generic)):
            host = np.array(source, dtype=self.dtype.numpy)
            source = self._copies_of(Values.from_host(host))
        if require_tensor(source, "source").is_global != self.is_global:
            raise RuntimeError("cannot copy between a global tensor and a local one")
        if self._layout is not None:
            source = source._broadcast_like(self)
        views.overwrite(self, source)
        return self

    def _broadcast_like(self, target: Tensor) -> Tensor:
        """This global tensor in `target`'s dtype, shape and layout, so that their pieces match."""
        layout = global_tensors.layout_of(target)
        source = self.to(target.dtype)
        if source.shape != target.shape:
            shape = tuple(source.shape)
            if broadcast_shape(shape, layout.shape) != layout.shape:
                raise RuntimeError(f"shape {shape} does not broadcast to {layout.shape}")
            ones = global_tensors.full_like(target, 1, layout.summed())
            source = ones * global_tensors.redistributed(
                source, replace(layout.copied(), shape=shape)
            )
        return global_tensors.redistributed(source, layout)

    def fill_(self: T, value: Operand) -> T:
        return self.copy_(self._operand(value))

    def zero_(self: T) -> T:
        return self.fill_(0)

    def __setitem__(self, key: Any, value: Operand | np.ndarray) -> None:
        source: Any = value if isinstance(value, np.ndarray) else self._operand(value)
        if self._layout is None:
            target = self._viewed(operations.select, key)
            extra = source.ndim - target.ndim
            is_padded = extra > 0 and set(source.shape[:extra]) == {1}
            target.copy_(source.reshape(source.shape[extra:]) if is_padded else source)
            return

        def changed(whole: Tensor, part: Any = source) -> Tensor:
            whole = whole.clone()
            whole[key] = part
            return whole

        operands = [source] if isinstance(source, Tensor) else []
        require_together(tensor=self, value=next(iter(operands), None))
        self.copy_(global_tensors.gathered(changed, self, *operands))

    # Global tensors

    def to_global(
        self,
        placement: Any = None,
        sbp: Any = None,
        *,
        copy: bool = False,
        check_meta: bool = True,
        grad_sbp: Any = None,
    ) -> Tensor:
        """Take a local tensor as this rank's piece, or give a global one a new layout.

        Every rank must call this. Of a global tensor, an argument that is left out is kept.
        `check_meta` and `grad_sbp` have no effect: shapes are always checked, and a gradient has
        the layout of its tensor.
        """
        placement, sbp = self._checked_layout(placement, sbp)
        source = self.clone() if copy else self
        if self._layout is None:
            return global_tensors.from_pieces(source, placement, sbp)
        return global_tensors.redistributed(source, Layout(placement, sbp, self._layout.shape))

    def _checked_layout(self, placement: Any, sbp: Any) -> tuple[Placement, tuple[Sbp, ...]]:
        if self._layout is None:
            if placement is None or sbp is None:
                raise RuntimeError("a local tensor needs both placement and sbp to become global")
            return placement, checked_sbp(placement, sbp, self.ndim)
        if placement is None and sbp is None:
            raise RuntimeError("to_global needs a placement, an sbp or both")
        placement = self.placement if placement is None else placement
        return placement, Layout.checked(
            placement, self.sbp if sbp is None else sbp, self.shape
        ).sbp

    def to_local(self, *, copy: bool = False) -> Tensor:
        """This rank's piece. On a rank outside the placement it has shape ``(0,)``."""
        self._require_layout("to_local")
        return global_tensors.piece(self.clone() if copy else self)


def require_tensor(value: object, name: str) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")
    return value


def require_together(**operands: Tensor | None) -> None:
    """Refuse operands on different devices or placements, and a mix of global and local ones."""
    places = {t._layout or t._values.device for t in operands.values() if t is not None}
    if len(places) == 1:
        return
    (first_name, first), *others = [(n, t) for n, t in operands.items() if t is not None]
    for name, other in others:
        if other.is_global != first.is_global:
            raise RuntimeError(f"one of {first_name} and {name} is global and the other is local")
        if first.is_global and other.placement != first.placement:
            raise RuntimeError(
                f"{first_name} is on {first.placement} but {name} is on {other.placement}; "
                "move one with .to_global()"
            )
        if other._values.device != first._values.device:
            raise RuntimeError(
                f"{first_name} is on {first._values.device} but {name} is on "
                f"{other._values.device}; move one with .to()"
            )
