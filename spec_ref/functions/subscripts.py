"""``x[key]`` and ``x[key] = value``, where the key has tensors, lists, arrays or bools.

The rules are NumPy's but for one, in which OneFlow and PyTorch agree: an int takes its axis away
first, and is not one of the indices that broadcast. So ``x[0, :, index]`` is ``x[0][:, index]``.
"""

from __future__ import annotations

from types import EllipsisType, NoneType
from typing import Any, NamedTuple

import numpy as np

from spec_ref.core.tensor import Tensor, require_together
from spec_ref.core.values import Values
from spec_ref.functions import gathering
from spec_ref.functions.declaring import method, on_whole_tensors

_BASIC = frozenset({int, slice, NoneType, EllipsisType})
_view, _assign_to_view = Tensor.__getitem__, Tensor.__setitem__


class _Selection(NamedTuple):
    view: Tensor
    """After the key's ints, slices and None, with the indexed axes side by side."""
    folded: tuple[int, int, int]
    """Its shape with those axes as the middle one."""
    places: np.ndarray
    """Along that axis, as ``(1, M, 1)``."""
    shape: tuple[int, ...]
    """Of what is selected."""


def _is_basic(key: Any) -> bool:
    return type(key) in _BASIC or (type(key) is tuple and _BASIC.issuperset(map(type, key)))


def _parts(x: Tensor, key: Any) -> tuple[Any, ...]:
    """Each is basic, or an array on the host of int64 or of bool."""
    return tuple(_part(x, part) for part in (key if isinstance(key, tuple) else (key,)))


def _part(x: Tensor, part: Any) -> Any:
    if type(part) in _BASIC:
        return part
    if isinstance(part, Tensor):
        if part.is_global:
            require_together(input=x, index=part)
        array = gathering.indices_on_host(part)
        # OneFlow takes a tensor of bytes for a mask.
        array = array != 0 if array.dtype in (np.uint8, np.int8) else array
    elif isinstance(part, (list, tuple, range, np.ndarray, np.generic, int)):
        array = np.asarray(part)
        array = array if array.size or isinstance(part, np.ndarray) else array.astype(np.int64)
    else:
        raise TypeError(
            "an index is an int, a slice, None, ..., or a tensor, list or array of integers or "
            f"bools, got {type(part).__name__}"
        )
    if array.dtype.kind not in "iub":
        raise IndexError(f"indices must be integers or bools, got {array.dtype}")
    if array.dtype == bool:
        return array
    return array.astype(np.int64) if array.ndim else int(array)


def _is_mask(part: Any) -> bool:
    return isinstance(part, np.ndarray) and part.dtype == bool


def _split(x: Tensor, parts: tuple[Any, ...]) -> tuple[Tensor, dict[int, np.ndarray]]:
    """The view that the basic parts give, and the indices for some of its axes."""
    named = sum(p.ndim if _is_mask(p) else p is not None and p is not ... for p in parts)
    if named > x.ndim or sum(part is ... for part in parts) > 1:
        raise IndexError(f"too many indices for a tensor of shape {tuple(x.shape)}")
    basic: list[Any] = []
    arrays: dict[int, np.ndarray] = {}
    for part in parts:
        if not isinstance(part, np.ndarray):
            basic += [slice(None)] * (x.ndim - named) if part is ... else [part]
            continue
        arrays[sum(type(earlier) is not int for earlier in basic)] = part
        basic += [slice(None)] * (part.ndim if _is_mask(part) else 1) or [None]
    view = _view(x, tuple(basic))

    indices: dict[int, np.ndarray] = {}
    for axis, array in arrays.items():
        if _is_mask(array):
            mask = np.atleast_1d(array)
            if mask.shape != (due := tuple(view.shape[axis : axis + mask.ndim])):
                raise IndexError(f"a mask of shape {mask.shape} cannot index axes of shape {due}")
            indices |= dict(enumerate(mask.nonzero(), axis))
        else:
            gathering.check_range(array, -view.shape[axis], view.shape[axis])
            indices[axis] = np.where(array < 0, array + view.shape[axis], array)
    return view, indices


def _select(x: Tensor, parts: tuple[Any, ...]) -> _Selection:
    view, indices = _split(x, parts)
    shapes = [index.shape for index in indices.values()]
    try:
        np.broadcast_shapes(*shapes)
    except ValueError:
        raise IndexError(f"indices of the shapes {shapes} do not broadcast") from None
    places = np.zeros((), np.int64)
    for axis, index in indices.items():
        places = places * view.shape[axis] + index
    start = min(indices)
    if max(indices) - start >= len(indices):  # Indexed axes that lie apart go in front.
        view, start = view.permute(*indices, *(a for a in range(view.ndim) if a not in indices)), 0
    stop = start + len(indices)
    shape = (*view.shape[:start], *places.shape, *view.shape[stop:])
    folded = gathering.around(view.shape, start, stop)
    return _Selection(view, folded, places.reshape(1, places.size, 1), shape)


@on_whole_tensors
def _read(x: Tensor, parts: tuple[Any, ...]) -> Tensor:
    view, folded, places, shape = _select(x, parts)
    index = gathering.on_device_of(x, places)
    return gathering.gathered(view.reshape(folded), index).reshape(shape)


def _write(x: Tensor, parts: tuple[Any, ...], value: Tensor) -> Tensor:
    view, folded, places, shape = _select(x, parts)
    spare = max(value.ndim - len(shape), 0)
    if set(value.shape[:spare]) == {1}:
        value = value.reshape(value.shape[spare:])
    source = Tensor._of(Values.empty(shape, x.dtype, x._values.device)).copy_(value)
    source = source.reshape(folded[0], places.size, folded[2])
    view.copy_(gathering.replaced(view.reshape(folded), places, source).reshape(view.shape))
    return x


@on_whole_tensors
def _written(x: Tensor, parts: tuple[Any, ...], value: Tensor) -> Tensor:
    return _write(x.clone(), parts, value)


@method("__getitem__")
def getitem(x: Tensor, key: Any) -> Tensor:
    """A view if the key has only ints, slices, None and ``...``. Otherwise a copy."""
    if _is_basic(key) or _is_basic(key := _parts(x, key)):
        return _view(x, key)
    return _read(x, key)


@method("__setitem__")
def setitem(x: Tensor, key: Any, value: Any) -> None:
    """`value` is broadcast and converted. Of several values for one place, the last stays."""
    if _is_basic(key) or _is_basic(key := _parts(x, key)):
        return _assign_to_view(x, key, value)
    if not isinstance(value, Tensor):
        host = np.array(value, x.dtype.numpy)
        value = x._copies_of(gathering.on_device_of(x, host)._values)
    if x.is_global or value.is_global:
        x.copy_(_written(x, key, value))
    else:
        _write(x, key, value)
    return None
