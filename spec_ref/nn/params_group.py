"""Parameters packed side by side, so that an optimiser can step them all at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate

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
                key = (parameter.dtype, parameter._values.device, parameter._layout)
                groups[key].append(parameter)
        self.grouped_parameters = [_pack(group) for group in groups.values()]
        self.grouped_parameters_grad = [flat.grad for flat in self.grouped_parameters]


def _pack(parameters: list[Parameter]) -> Tensor:
    first = parameters[0]
    unit = ALIGNMENT_BYTES // first.dtype.numpy.itemsize
    *starts, length = accumulate((-(-p.numel() // unit) * unit for p in parameters), initial=0)
    data, gradient = (Values.full([length], 0, first.dtype, first._values.device) for _ in range(2))

    for parameter, start in zip(parameters, starts, strict=True):
        span = (slice(start, start + parameter.numel()),)
        own_data, own_gradient = (
            Tensor._of(flat.select(span).reshape(parameter.shape), first._layout)
            for flat in (data, gradient)
        )
        own_data.copy_(parameter.detach())
        parameter.data, parameter.grad = own_data, own_gradient

    layout = first._layout and first._layout.fitted(1)
    packed = Tensor._of(data, layout).requires_grad_()
    packed.grad = Tensor._of(gradient, layout)
    return packed
