"""Parameters packed side by side, so that an optimiser can step them all at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

from spec_ref.core import ranks
from spec_ref.core.placement import Layout
from spec_ref.core.tensor import Tensor
from spec_ref.core.values import Values
from spec_ref.nn.parameter import Parameter

ALIGNMENT_BYTES = 512


class ContiguousParamsGroup:
    """One flat tensor for each dtype and device, of which the trainable parameters become views."""

    def __init__(self, parameters: Iterable[Parameter]) -> None:
        groups = defaultdict(list)
        for parameter in parameters:
            if parameter.requires_grad:
                key = (parameter.dtype, parameter._values.device, _flat_layout(parameter, 0))
                groups[key].append(parameter)
        self.grouped_parameters = [_pack(group) for group in groups.values()]
        self.grouped_parameters_grad = [flat.grad for flat in self.grouped_parameters]


def _flat_layout(parameter: Parameter, length: int) -> Layout | None:
    """Pieces that differ from rank to rank are packed into a local tensor on each."""
    layout = parameter._layout
    if layout is None or layout != layout.copied() or len(layout.ranks()) < ranks.world().size:
        return None
    return replace(layout, shape=(length,))


def _pack(parameters: list[Parameter]) -> Tensor:
    first, pieces = parameters[0], [parameter._values for parameter in parameters]
    unit = ALIGNMENT_BYTES // first.dtype.numpy.itemsize
    *starts, length = accumulate((-(-piece.size // unit) * unit for piece in pieces), initial=0)
    data, gradient = (Values.full([length], 0, first.dtype, first._values.device) for _ in range(2))

    for parameter, piece, start in zip(parameters, pieces, starts, strict=True):
        span = (slice(start, start + piece.size),)
        own_data, own_gradient = (
            Tensor._of(flat.select(span).reshape(piece.shape), parameter._layout)
            for flat in (data, gradient)
        )
        own_data.copy_(parameter.detach())
        parameter.data, parameter.grad = own_data, own_gradient

    layout = _flat_layout(first, length)
    packed = Tensor._of(data, layout).requires_grad_()
    packed.grad = Tensor._of(gradient, layout)
    return packed
