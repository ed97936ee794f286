"""Operations on global tensors: bring the operands into one layout, and run the local operation.

Every rank makes every call, even one that the placement leaves out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

from spec_ref.core import operations, ranks, redistribution
from spec_ref.core.dtypes import DType
from spec_ref.core.operations import Result
from spec_ref.core.placement import Layout, Placement, Sbp, broadcast, partial_sum, split
from spec_ref.core.tape import record
from spec_ref.core.tensor_base import T, TensorBase
from spec_ref.core.values import Values, broadcast_shape

Sbps = tuple[Sbp, ...]


def layout_of(tensor: TensorBase) -> Layout:
    return tensor._require_layout("this operation")


def full_like(tensor: TensorBase[T], value: float, layout: Layout) -> T:
    """A constant with the tensor's dtype. `layout` has no partial sum."""
    device = redistribution.own_device(layout.placement.type, tensor._values.device)
    piece = Values.full(layout.piece_shape(ranks.world().rank), value, tensor.dtype, device)
    return tensor._of(piece, layout)


# The three conversions. On the way back, a gradient has its tensor's layout, summed.


def redistributed(tensor: TensorBase[T], target: Layout) -> T:
    source = layout_of(tensor)
    if source == target:
        return cast(T, tensor)

    def backward(g: Values) -> list[Values]:
        return [redistribution.converted(g, target.summed(), source.summed())]

    values = redistribution.converted(tensor._values, source, target)
    return record(Result("to_global", values, backward, layout=target), tensor)


def piece(tensor: TensorBase[T], gradient_sbp: Sbps | None = None) -> T:
    """This rank's piece. `gradient_sbp` says how the ranks' gradients of it make one tensor."""
    summed = layout_of(tensor).summed()
    arriving = summed.with_sbp(gradient_sbp or summed.sbp)

    def backward(g: Values) -> list[Values]:
        return [redistribution.converted(g, arriving, summed)]

    return record(Result("to_local", tensor._values, backward), tensor)


def from_pieces(tensor: TensorBase[T], placement: Placement, sbp: Sbps) -> T:
    """Each rank's local tensor as a piece. A broadcast takes the data of its first rank."""
    own = tensor._values
    found = ranks.world().gather(f"to_global as {sbp} on {placement}", (own.shape, own.dtype))
    layout = redistribution.joined([shape for shape, _ in found], placement, sbp)
    if len(kinds := {found[rank][1] for rank in layout.ranks()}) > 1:
        raise RuntimeError(f"the ranks' tensors have different dtypes: {sorted(map(str, kinds))}")
    is_member = layout.holds(ranks.world().rank)
    values = own if is_member else Values.empty((0,), kinds.pop(), own.device)
    values = redistribution.converted(values, layout, layout, copies_agree=False)
    return _labelled(tensor, values, layout)


def _labelled(local: TensorBase[T], values: Values, layout: Layout) -> T:
    is_member, shape = layout.holds(ranks.world().rank), local._values.shape

    def backward(g: Values) -> list[Values]:
        return [g if is_member else Values.full(shape, 0, g.dtype, g.device)]

    return record(Result("to_global", values, backward, layout=layout), local)


# Any local operation


class _Description(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType
    requires_grad: bool


def on_pieces(
    function: Callable[..., Any],
    operands: Sequence[tuple[TensorBase | None, Sbps]],
    result_sbp: Sbps,
) -> Any:
    """Call `function` on each operand's piece in the sbp beside it; join the pieces that it gives.

    It returns a tensor, or a tuple of tensors and None. The first operand is a tensor. An operand
    that requires a gradient must get one, or the ranks would part ways in the backward pass.
    """
    world, first = ranks.world(), operands[0][0]
    assert first is not None
    layout = layout_of(first)
    # Where the work is divided, each rank finds only a term of a shared operand's gradient.
    divided = [entry != broadcast for entry in result_sbp]

    def local(tensor: TensorBase, sbp: Sbps) -> TensorBase:
        pairs = zip(sbp, divided, strict=True)
        arriving = tuple(partial_sum if s == broadcast and shares else s for s, shares in pairs)
        return piece(redistributed(tensor, layout_of(tensor).with_sbp(sbp)), arriving)

    pieces = [None if tensor is None else local(tensor, sbp) for tensor, sbp in operands]
    is_member, step = layout.holds(world.rank), f"an operation on {layout.shape}"
    result = world.together(step, lambda: function(*pieces) if is_member else ())
    outputs = result if isinstance(result, tuple) else (result,)
    own = [None if t is None else _Description(t.shape, t.dtype, t.requires_grad) for t in outputs]
    found = world.gather(step, (isinstance(result, tuple), own))
    is_tuple, descriptions = found[layout.ranks()[0]]

    joined: list[TensorBase | None] = []
    for place, description in enumerate(descriptions):
        if description is None:
            joined.append(None)
            continue
        shapes = [tuple(d.shape) if theirs and (d := theirs[place]) else () for _, theirs in found]
        output = outputs[place] if is_member else _stand_in(description, pieces)
        whole = redistribution.joined(shapes, layout.placement, result_sbp)
        labelled = _labelled(output, output._values, whole)
        # Nobody else holds the local result, nor a base that `function` made for it.
        view = output._view_of
        labelled._view_of = None if view is None or view.steps else view
        joined.append(labelled)
    return tuple(joined) if is_tuple else joined[0]


def _stand_in(description: _Description, pieces: Sequence[TensorBase[T] | None]) -> T:
    """The result on a rank that holds nothing. It keeps that rank in the backward pass."""
    inputs = [tensor for tensor in pieces if tensor is not None]
    nothing, count = Values.empty((0,), description.dtype, inputs[0]._values.device), len(inputs)
    if not description.requires_grad:
        return inputs[0]._of(nothing)
    return record(Result("absent", nothing, lambda g: [g] * count), *inputs)


def batchwise(
    function: Callable[..., Any],
    *batches: TensorBase | None,
    shared: Sequence[TensorBase | None] = (),
    axes: Sequence[int] = (),
    result_axis: int = 0,
) -> Any:
    """``function(*batches, *shared)``, where it treats each sample of the batches on its own.

    If the first batch is split by samples, each rank works on its own. Otherwise all do everything.
    `axes` has each batch's axis of samples, unless they are all 0.
    """
    first, axes = batches[0], axes or [0] * len(batches)
    assert first is not None
    if (layout := first._layout) is None:
        return function(*batches, *shared)

    def along(axis: int) -> Sbps:
        return tuple(split(axis) if entry.dim == axes[0] else broadcast for entry in layout.sbp)

    operands = [*zip(batches, map(along, axes), strict=True)]
    operands += [(tensor, layout.copied().sbp) for tensor in shared]
    return on_pieces(function, operands, along(result_axis))


def is_batch_split(tensor: TensorBase) -> bool:
    return tensor._layout is not None and tensor._layout.pieces(0) > 1


def summed_over_ranks(local: TensorBase[T]) -> T:
    """The sum of every rank's local tensor, on each. The gradients are summed likewise."""
    terms = from_pieces(local, Placement.all(local.device.type), (partial_sum,))
    return piece(redistributed(terms, layout_of(terms).copied()), (partial_sum,))


def gathered(function: Callable[..., Any], *operands: TensorBase) -> Any:
    """``function(*operands)`` on whole tensors, on every rank of their placement."""
    copies = layout_of(operands[0]).copied().sbp
    return on_pieces(function, [(tensor, copies) for tensor in operands], copies)


def elementwise(function: Callable[..., T], *operands: TensorBase[T]) -> T:
    """``function(*operands)``, which broadcasts as arithmetic does. A split is kept."""
    shape: tuple[int, ...] = ()
    for tensor in operands:
        shape = broadcast_shape(shape, tuple(tensor.shape))

    def in_result(tensor: TensorBase, entry: Sbp) -> Sbp | None:
        if entry.dim is None:
            return None
        dim = entry.dim + len(shape) - tensor.ndim
        return Sbp("split", dim) if tensor.shape[entry.dim] == shape[dim] else None

    def in_operand(tensor: TensorBase, entry: Sbp) -> Sbp:
        dim = -1 if entry.dim is None else entry.dim - len(shape) + tensor.ndim
        is_full = dim >= 0 and tensor.shape[dim] == shape[dim - tensor.ndim]
        return Sbp("split", dim) if is_full else broadcast

    wishes = zip(*([in_result(t, entry) for entry in t.sbp] for t in operands), strict=True)
    sbp = tuple(next(filter(None, along_axis), broadcast) for along_axis in wishes)
    if Layout(operands[0].placement, sbp, shape).short_dim() is not None:
        return gathered(function, *operands)
    return on_pieces(function, [(t, tuple(in_operand(t, s) for s in sbp)) for t in operands], sbp)


def total(tensor: TensorBase[T], dim: int | Sequence[int] | None, keepdim: bool) -> T:
    axes, sbp = operations.axis_numbers(dim, tensor.ndim), layout_of(tensor).summed().sbp

    def after(entry: Sbp) -> Sbp:
        if entry.dim is None:
            return entry
        if entry.dim in axes:
            return partial_sum
        return entry if keepdim else split(entry.dim - sum(a < entry.dim for a in set(axes)))

    def sum_piece(local: TensorBase[T]) -> T:
        return record(operations.total(local._values, dim, keepdim), local)

    return on_pieces(sum_piece, [(tensor, sbp)], tuple(map(after, sbp)))
