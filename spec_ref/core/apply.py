"""Calling an operator on tensors. This is all that a layer does beyond checking its arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache, wraps
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from spec_ref.core import dtypes, global_tensors, ranks, views
from spec_ref.core.autograd import is_grad_enabled
from spec_ref.core.operations import Result
from spec_ref.core.size import Size
from spec_ref.core.tape import record
from spec_ref.core.tensor import Tensor, require_together
from spec_ref.core.values import Values
from spec_ref.kernels.arrays import reshaped
from spec_ref.kernels.operators import Kernel, Operator
from spec_ref.kernels.protocol import if_accepted

R = TypeVar("R")
Fold = Callable[[tuple[int, ...]], tuple[int, ...]]

# Arguments of these types can be remembered. A tensor's value, or a list's, can change.
_IMMUTABLE = frozenset({int, float, np.float32, np.float64, bool, str, type(None), Size})


def remembered(check: Callable[..., R]) -> Callable[..., R]:
    """Cache a function of a layer's settings, since its checks cost more than a small kernel."""
    # The types are in the key, to keep (2,) apart from (2.0,).
    cached = lru_cache(256)(lambda types, arguments: check(*arguments))

    @wraps(check)
    def call(*arguments: Any) -> R:
        types = tuple(map(type, arguments))
        if tuple in types:
            items = (item for a in arguments for item in (a if type(a) is tuple else (a,)))
            types = tuple(map(type, items))
        return cached(types, arguments) if _IMMUTABLE.issuperset(types) else check(*arguments)

    return call


def apply(
    operator: Operator,
    *arguments: Any,
    fold: Fold | None = None,
    updates: bool = False,
    in_place: bool = False,
) -> Any:
    """The operator's result on the device of its first argument, as a tensor or a tuple of them.

    Args:
        arguments: those of its formula, with a tensor for each array.
        fold: gives the shape in which the kernel takes the input, from the input's own.
        updates: whether the kernel is to change the operator's state.
        in_place: whether the result overwrites the input, which is then the only array.
    """
    x = arguments[0]
    if in_place:
        return _in_place(operator, *arguments)
    if x._layout is not None:
        return _across_ranks(operator, arguments, fold, updates)

    device, dtype = x._values.device, x._values.dtype
    operands, held = list(arguments), {}
    for place in operator.operand_places:
        if (tensor := arguments[place]) is None:
            continue
        own = tensor._values
        if own.device is not device or tensor._layout is not None:
            _require_together(operator, arguments)
        if own.dtype is not dtype and own.dtype.is_floating_point:
            return _in_one_dtype(operator, arguments, fold, updates)
        if own.offset or not own.array.flags.c_contiguous:
            own = own.staged(place == 0 and _stays_channels_last(operator.forward, own, fold))
        held[place], operands[place] = own, own.array

    for place, _ in operator.state_places:
        if arguments[place] is not None:
            return _call_with_state(operator, arguments, operands, held, fold, updates)
    return _call(operator, arguments, operands, held, fold)


def _in_place(operator: Operator, x: Tensor, *settings: Any) -> Tensor:
    is_taped = views.tracks_change(x, x)  # Any refusal comes before a kernel writes.
    # The backward pass may read the values that are about to be overwritten.
    source = x.clone() if is_taped and operator.read_places else x
    arguments, own, target = (source, *settings), source._values, x._values
    # A result that the tape reads needs memory of its own, since `x` may be changed again.
    is_kept = is_taped and operator.backward is not None and "y" in operator.backward.parameters
    named = if_accepted(own.kernels, operator.forward.name, out=target.array)
    if (
        named
        and not (is_kept or x.is_global)
        and own.strides == target.strides
        and target.is_staged(_stays_channels_last(operator.forward, target))
    ):
        y = _call(operator, arguments, [own.array, *settings], {0: own}, None, **named)
    else:
        y = apply(operator, *arguments)
    return x.copy_(y)


def _stays_channels_last(kernel: Kernel, values: Values, fold: Fold | None = None) -> bool:
    if values.is_contiguous or kernel.name not in values.kernels.channels_last:
        return False
    folded = fold(values.shape) if fold else values.shape
    return values.is_channels_last and len(folded) > 2 and folded[:2] == values.shape[:2]


def _call_with_state(
    operator: Operator,
    arguments: Sequence[Any],
    operands: list[Any],
    held: dict[int, Values],
    fold: Fold | None,
    updates: bool,
) -> Any:
    device, dtype, state = held[0].device, held[0].dtype, _state(operator, arguments)
    for buffer in state.values():
        if buffer._values.device is not device or buffer._layout is not None:
            _require_together(operator, arguments)
        if buffer.dtype is not dtype and not (
            operator.promotes and dtypes.promote(buffer.dtype, dtype) is dtype
        ):
            return _in_one_dtype(operator, arguments, fold, updates)
    copies = [buffer._values.cast(dtype).staged() for buffer in state.values()]
    operands = _with_state(operator, operands, (copy.array for copy in copies))
    result = _call(operator, arguments, operands, held, fold)
    if updates and 0 not in held[0].shape:
        for buffer, copy in zip(state.values(), copies, strict=True):
            buffer._values.written_through(copy)
    return result


def _call(
    operator: Operator,
    arguments: Sequence[Any],
    operands: list[Any],
    held: dict[int, Values],
    fold: Fold | None,
    **named: Any,
) -> Any:
    """`operands` are the kernel's arguments, and `held` the values of its arrays, by place."""
    x = held[0]
    for values in held.values():
        if 0 in values.shape:
            return _on_nothing(operator, arguments, operands)
    if fold is not None:
        operands[0] = reshaped(x.array, fold(x.shape))
    result, saved = getattr(x.kernels, operator.forward.name)(*operands, **named), None
    if operator.saves:
        result, saved = result
    others = ()
    if len(operator.outputs) > 1:
        result, *others = result
    is_folded = fold is not None and result.shape == operands[0].shape
    y = x.on_same_device(reshaped(result, x.shape) if is_folded else result)

    for place in operator.gradient_places if is_grad_enabled() else ():
        tensor = arguments[place]
        if tensor is not None and (tensor._requires_grad or tensor._history or tensor._view_of):
            known = dict(zip(operator.forward.parameters, operands, strict=True))
            known |= zip(operator.outputs, (result, *others), strict=True)
            known |= {"y": result, "saved": saved, "x_shape": operands[0].shape}
            first = _taped(operator, arguments, held, y, known, fold if is_folded else None)
            break
    else:
        first = Tensor._of(y)
    return (first, *map(Tensor._of, map(x.on_same_device, others))) if others else first


def _taped(
    operator: Operator,
    arguments: Sequence[Any],
    held: dict[int, Values],
    y: Values,
    known: dict[str, Any],
    fold: Fold | None,
) -> Tensor:
    """`known` has all that a backward kernel may take, by name."""
    inputs = [arguments[place] for place in operator.gradient_places]
    if operator.backward is None:
        return record(Result(operator.name, y, lambda dy: [dy]), *inputs)

    # The tape holds only what the backward kernel takes, so that it keeps no other value alive.
    kernel, folded_shape, input_shape = operator.backward, known["y"].shape, held[0].shape
    parameters = inputs[1:]
    named: dict[str, Any] = {}
    if parameters and not inputs[0].requires_grad:
        named = if_accepted(y.kernels, kernel.name, input_gradient=False)
    taken: list[Any] = [known.get(name) for name in kernel.parameters]
    activations = {
        kernel.parameters.index(name): values
        for name, values in ((operator.forward.parameters[0], held[0]), ("y", y))
        if name in kernel.parameters
    }
    reads = [held[place] for place in operator.read_places if place in held]
    if "y" in kernel.parameters:
        reads.append(y)

    def backward(dy: Values) -> list[Values | None]:
        # What was kept from the forward pass decides the layout, so that at most dy is copied.
        channels_last = _stays_channels_last(kernel, next(iter(activations.values()), dy), fold)
        dy = dy.staged(channels_last and len(dy.shape) == len(input_shape))
        call = [reshaped(dy.array, folded_shape), *taken[1:]]
        for place, values in activations.items():
            if (staged := values.staged(channels_last)) is not values:
                call[place] = reshaped(staged.array, call[place].shape)
        if kernel.parameters[-1] == "parameter_gradients":
            call[-1] = any(p is not None and p.requires_grad for p in parameters)
        found = getattr(dy.kernels, kernel.name)(*call, **named)
        dx, *others = found if parameters else [found]
        dx = reshaped(dx, input_shape) if fold and dx is not None else dx
        return [None if array is None else dy.on_same_device(array) for array in (dx, *others)]

    return record(Result(operator.name, y, backward, reads=reads, allocates=True), *inputs)


def _on_nothing(operator: Operator, arguments: Sequence[Any], operands: Sequence[Any]) -> Any:
    results = operator.empty(*operands)
    y, *others = (
        Values.from_host(result, arguments[0].device)
        for result in (results if isinstance(results, tuple) else [results])
    )
    inputs = [arguments[place] for place in operator.gradient_places]
    shapes = [None if tensor is None else tuple(tensor.shape) for tensor in inputs]

    def zeros(dy: Values) -> list[Values | None]:
        return [None if s is None else Values.full(s, 0, dy.dtype, dy.device) for s in shapes]

    first = record(Result(operator.name, y, zeros), *inputs) if inputs else Tensor._of(y)
    return (first, *map(Tensor._of, others)) if others else first


def _state(operator: Operator, arguments: Sequence[Any]) -> dict[str, Tensor]:
    return {
        name: getattr(arguments[place], field) if field else arguments[place]
        for name, (place, field) in zip(operator.state, operator.state_places, strict=True)
        if arguments[place] is not None
    }


def _with_state(operator: Operator, arguments: Sequence[Any], state: Iterable[Any]) -> list[Any]:
    changed, items = list(arguments), iter(state)
    for place, field in operator.state_places:
        if (old := changed[place]) is not None:
            changed[place] = replace(old, **{field: next(items)}) if field else next(items)
    return changed


def _named_tensors(operator: Operator, arguments: Sequence[Any]) -> dict[str, Tensor]:
    names = ("input", *operator.forward.parameters[1:])
    operands = {names[place]: arguments[place] for place in operator.operand_places}
    return {n: t for n, t in operands.items() if t is not None} | _state(operator, arguments)


def _require_together(operator: Operator, arguments: Sequence[Any]) -> None:
    require_together(**_named_tensors(operator, arguments))


def _in_one_dtype(
    operator: Operator, arguments: Sequence[Any], fold: Fold | None, updates: bool
) -> Tensor:
    """Kernels take one floating dtype. State may widen the computation, but not the result."""
    x, tensors = arguments[0], _named_tensors(operator, arguments)
    floating = {name: t.dtype for name, t in tensors.items() if t.is_floating_point()}
    if not operator.promotes:
        name = next(name for name, dtype in floating.items() if dtype is not x.dtype)
        raise RuntimeError(
            f"input is {x.dtype} but {name} is {floating[name]}; convert one with .to()"
        )
    working = dtypes.promote(*floating.values())
    result = dtypes.promote(*(d for name, d in floating.items() if name not in operator.state))
    cast = list(arguments)
    for place in operator.operand_places:
        if cast[place] is not None and cast[place].is_floating_point():
            cast[place] = cast[place].to(working)
    return apply(operator, *cast, fold=fold, updates=updates).to(result)


def _across_ranks(
    operator: Operator, arguments: Sequence[Any], fold: Fold | None, updates: bool
) -> Any:
    """Each rank applies the operator to its pieces, with its own copy of the state."""
    _require_together(operator, arguments)
    x, names = arguments[0], operator.forward.parameters
    places = [place for place in operator.operand_places if arguments[place] is not None]
    by_row = [0] + [
        place
        for place in places
        if names[place] in operator.per_row and arguments[place].shape[:1] == x.shape[:1]
    ]
    places = by_row + [place for place in places if place not in by_row]
    tensors = [
        arguments[place] if place in operator.gradient_places else arguments[place].detach()
        for place in places
    ]
    state = [buffer.detach() for buffer in _state(operator, arguments).values()]
    updates = updates and x.numel() > 0
    updated: list[tuple[int, list[np.ndarray]]] = []

    def on_pieces(*pieces: Tensor) -> Any:
        copies = [piece.clone() for piece in pieces[len(places) :]]
        local = _with_state(operator, arguments, copies)
        for place, piece in zip(places, pieces, strict=False):
            local[place] = piece
        result = apply(operator, *local, fold=fold, updates=updates)
        if updates:
            updated.append((pieces[0].numel(), [copy.numpy() for copy in copies]))
        return result

    if operator.sharding == "elementwise":
        result = global_tensors.elementwise(on_pieces, *tensors, *state)
    elif operator.sharding == "rows":
        batches, shared = tensors[: len(by_row)], [*tensors[len(by_row) :], *state]
        result = global_tensors.batchwise(on_pieces, *batches, shared=shared)
    else:
        result = global_tensors.gathered(on_pieces, *tensors, *state)
    if updates:
        reports = ranks.world().gather(f"the state of {operator.name}", updated)
        sizes, states = zip(*chain.from_iterable(reports), strict=True)
        # An update by rows is linear in them, so the whole batch's is the mean of the pieces'.
        is_divided = operator.sharding != "whole"
        merged = np.average(np.array(states, np.float64), 0, sizes) if is_divided else states[0]
        for buffer, values in zip(state, merged, strict=True):
            buffer.copy_(values)
    return result
