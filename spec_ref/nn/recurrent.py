"""RNN, LSTM and GRU: the steps of `recurrent_cells`, along whole sequences."""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any

from spec_ref.core import dtypes
from spec_ref.core.creation import zeros
from spec_ref.core.devices import DeviceLike
from spec_ref.core.global_tensors import batchwise, layout_of
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions.copies import cat, stack
from spec_ref.functions.indexing import index_select
from spec_ref.limits import Limit
from spec_ref.nn import arguments
from spec_ref.nn.functional.dropouts import dropout as drop
from spec_ref.nn.functional.linear_maps import linear
from spec_ref.nn.parameter import Parameter
from spec_ref.nn.recurrent_cells import STEPS, Recurrence, State, Step, or_zeros, rnn_mode
from spec_ref.nn.utils.rnn import PackedSequence, step_sizes

__all__ = ["GRU", "LSTM", "RNN"]

NUM_LAYERS = Limit("num_layers", 4096, "layers")
KINDS = ("weight_ih", "bias_ih", "weight_hh", "bias_hh", "weight_hr")


def _scan(
    step: Step, rows: Tensor, sizes: list[int], first: State, weights: Sequence[Any], reverse: bool
) -> tuple[Tensor, State]:
    """One layer in one direction. `rows` and the output are packed, with `sizes` rows a step."""
    w_ih, b_ih, w_hh, b_hh, w_hr = weights
    inputs, order = linear(rows, w_ih, b_ih).split(sizes), -1 if reverse else 1
    state, outputs, ended = tuple(part[: sizes[::order][0]] for part in first), [], list[State]()
    for of_input in inputs[::order]:
        size, held = len(of_input), len(state[0])
        if size < held:  # The shortest sequences have ended.
            ended.insert(0, tuple(part[size:] for part in state))
            state = tuple(part[:size] for part in state)
        elif size > held:  # In reverse, they begin here.
            state = tuple(cat([a, b[held:size]]) for a, b in zip(state, first, strict=True))
        h, *rest = step(of_input, linear(state[0], w_hh, b_hh), state)
        state = (h if w_hr is None else linear(h, w_hr), *rest)
        outputs.append(state[0])
    return cat(outputs[::order]), tuple(map(cat, zip(state, *ended, strict=True)))


def _swapped(x: Tensor, batch_axis: int) -> Tensor:
    """With its first two axes swapped. A split of the batch is kept."""
    swap = partial(Tensor.permute, dims=(1, 0, 2))
    return batchwise(swap, x, axes=[batch_axis], result_axis=1 - batch_axis)


def _by_samples(function: Any, *batches: Tensor | None, shared: Sequence[Any] = ()) -> Any:
    return batchwise(function, *batches, shared=shared, axes=[1] * len(batches), result_axis=1)


class _Layers(Recurrence):
    batch_first: bool
    bidirectional: bool
    dropout: float
    proj_size: int

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: dtypes.DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self.num_layers = arguments.integer("num_layers", num_layers, low=1)
        NUM_LAYERS.check(self.num_layers)
        if not isinstance(dropout, numbers.Real) or type(dropout) is bool or not 0 <= dropout <= 1:
            raise ValueError(f"dropout must be a number from 0 to 1, got {dropout!r}")
        if dropout and num_layers == 1:
            warnings.warn("dropout comes between layers, so one layer has none", stacklevel=2)
        if proj_size and self.mode != "LSTM":
            raise ValueError(f"only an LSTM takes a proj_size, got {proj_size}")
        self.proj_size = arguments.integer("proj_size", proj_size, 0, hidden_size - 1)
        self.batch_first, self.bidirectional = batch_first, bidirectional
        self.dropout = float(dropout)

        self._all_weights: list[list[str]] = []
        width = proj_size or hidden_size
        for layer in range(num_layers):
            shapes = self._shapes(width * self._directions if layer else input_size, width)
            shapes |= {"weight_hr": (proj_size, hidden_size)} if proj_size else {}
            for ending in self._endings(layer):
                self._all_weights.append([kind + ending for kind in shapes])
                for name, shape in zip(self._all_weights[-1], shapes.values(), strict=True):
                    setattr(self, name, Parameter(zeros(shape, device=device, dtype=dtype)))
        self.reset_parameters()

    @property
    def _directions(self) -> int:
        return 2 if self.bidirectional else 1

    def _endings(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: self._directions]

    @property
    def _widths(self) -> list[int]:
        """Of each part of the state."""
        return [self.proj_size or self.hidden_size] + [self.hidden_size] * (self.mode == "LSTM")

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each layer and direction."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def _state_for(self, x: Tensor, hx: Any, *batch: int) -> list[Any]:
        shapes = [(self.num_layers * self._directions, *batch, n) for n in self._widths]
        weights = {name: getattr(self, name) for names in self._all_weights for name in names}
        return self._checked_state(x, hx, shapes, weights)

    def _run(self, input: Any, hx: Any) -> tuple[Any, State]:
        if isinstance(input, PackedSequence):
            return self._run_packed(input, hx)
        time_axis = int(bool(self.batch_first) and require_tensor(input, "input").ndim == 3)
        if require_tensor(input, "input").ndim not in (2, 3) or input.shape[time_axis] == 0:
            axes = "N, T" if self.batch_first else "T, N"
            raise RuntimeError(
                f"input must be ({axes}, input_size) or (T, input_size), with at least one step; "
                f"got {tuple(input.shape)}"
            )
        if input.ndim == 2:
            state = [None if s is None else s.unsqueeze(1) for s in self._state_for(input, hx)]
            y, last = self._through_layers(input.unsqueeze(1), state)
            return y.squeeze(1), tuple(part.squeeze(1) for part in last)
        state = self._state_for(input, hx, input.shape[1 - time_axis])
        y, last = self._through_layers(_swapped(input, 0) if time_axis else input, state)
        return _swapped(y, 1) if time_axis else y, last

    def _run_packed(self, input: PackedSequence, hx: Any) -> tuple[PackedSequence, State]:
        x, sizes, orders = (
            input.data,
            step_sizes(input),
            (input.sorted_indices, input.unsorted_indices),
        )
        if x.ndim != 2:
            raise RuntimeError(f"packed data must be (rows, input_size), got {tuple(x.shape)}")
        state = [_reordered(part, orders[0]) for part in self._state_for(x, hx, sizes[0])]
        # No axis of packed data is the batch, so a split of it cannot be kept.
        x = x.to_global(sbp=layout_of(x).copied().sbp) if x.is_global else x
        y, last = self._through_layers(x, state, sizes)
        packed = PackedSequence(y, input.batch_sizes, *orders)
        return packed, tuple(_reordered(part, orders[1]) for part in last)

    def _through_layers(
        self, x: Tensor, state: list[Any], sizes: list[int] | None = None
    ) -> tuple[Tensor, State]:
        """`x` is ``(T, N, input_size)``, or with `sizes` it is packed."""
        lasts = []
        for layer in range(self.num_layers):
            x = drop(x, self.dropout, self.training) if layer else x
            weights = [getattr(self, k + e, None) for e in self._endings(layer) for k in KINDS]
            x, *last = _by_samples(partial(self._layer, layer, sizes), x, *state, shared=weights)
            lasts.append(last)
        return x, tuple(_by_samples(lambda *all: cat(all), *p) for p in zip(*lasts, strict=True))

    def _layer(self, layer: int, sizes: list[int] | None, x: Tensor, *rest: Any) -> State:
        """Its output, and each part of its last state. `rest` is the state and then the weights."""
        state, weights = rest[: len(self._widths)], rest[len(self._widths) :]
        sizes, outputs, lasts = sizes or [x.shape[1]] * len(x), [], []
        rows = x.reshape(sum(sizes), x.shape[-1])
        for direction in range(self._directions):
            place = layer * self._directions + direction
            first = tuple(
                or_zeros(None if part is None else part[place], x, sizes[0], width)
                for part, width in zip(state, self._widths, strict=True)
            )
            own = weights[direction * len(KINDS) :][: len(KINDS)]
            y, last = _scan(STEPS[self.mode], rows, sizes, first, own, reverse=direction == 1)
            outputs.append(y.reshape(*x.shape[:-1], y.shape[-1]))
            lasts.append(last)
        return cat(outputs, -1), *map(stack, zip(*lasts, strict=True))

    def extra_repr(self) -> str:
        """The sizes, and each other argument that is not its default."""
        defaults = {"proj_size": 0, "num_layers": 1, "bias": True, "batch_first": False}
        defaults |= {"dropout": 0, "bidirectional": False}
        changed = (f"{n}={getattr(self, n)}" for n, d in defaults.items() if getattr(self, n) != d)
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])


def _reordered(state: Any, order: Tensor | None) -> Any:
    if state is None or order is None:
        return state
    return index_select(state, 1, state._copies_of(order._values))


class RNN(_Layers):
    r"""Layers of the plain recurrence, along a sequence.

    .. math:: h' = \tanh(W_{ih} x + b_{ih} + W_{hh} h + b_{hh})

    A layer's parameters are ``weight_ih``, ``weight_hh``, ``bias_ih`` and ``bias_hh``. Their names
    end in ``_l0`` for the first layer, and in ``_l0_reverse`` for its other direction.

    Args:
        num_layers: each layer's outputs are the inputs of the next.
        bias: whether to learn the two biases.
        batch_first: the input and the output are ``(N, T, ...)``. The state is not affected.
        dropout: in training, the probability of dropping each input of each layer but the first.
        bidirectional: each layer also runs from the last step to the first. The outputs of the two
            directions stand side by side.
        device, dtype: of the parameters.
        nonlinearity: ``"tanh"`` or ``"relu"``. As in OneFlow, it is given by name only.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: dtypes.DType | None = None,
        *,
        nonlinearity: str = "tanh",
    ) -> None:
        self.mode, self.nonlinearity = rnn_mode(nonlinearity), nonlinearity
        options = num_layers, bias, batch_first, dropout, bidirectional, proj_size
        super().__init__(input_size, hidden_size, *options, device, dtype)

    def forward(self, input: Any, hx: Tensor | None = None) -> tuple[Any, Tensor]:
        """The last layer's ``h`` at each step, and the last ``h`` of each layer and direction.

        Args:
            input: ``(T, N, input_size)``, the same without ``N``, or a `utils.rnn.PackedSequence`.
            hx: the first state, ``(num_layers * directions, N, hidden_size)``. By default, zeros.
        """
        y, (h,) = self._run(input, hx)
        return y, h


class LSTM(_Layers):
    r"""Layers of long short-term memory. The arguments and the names are those of `RNN`.

    The rows of :math:`W_{ih} x + b_{ih} + W_{hh} h + b_{hh}` are :math:`i, f, g, o` in that order.

    .. math:: c' = \sigma(f)\,c + \sigma(i) \tanh g, \quad h' = \sigma(o) \tanh c'

    With a `proj_size`, which is less than `hidden_size`, the parameter ``weight_hr`` then takes
    :math:`h'` to so many elements.

    >>> import spec_ref as flow
    >>> y, (h, c) = flow.nn.LSTM(3, 8, bidirectional=True, proj_size=2)(flow.ones(5, 4, 3))
    >>> [tuple(t.shape) for t in (y, h, c)]
    [(5, 4, 4), (2, 4, 2), (2, 4, 8)]
    """

    mode, _gates = "LSTM", 4

    def forward(self, input: Any, hx: State | None = None) -> tuple[Any, State]:
        """As for `RNN`, with the pair ``(h, c)`` as the state."""
        return self._run(input, hx)


class GRU(_Layers):
    r"""Layers of gated recurrent units. The arguments and the names are those of `RNN`.

    The rows of :math:`a = W_{ih} x + b_{ih}` and of :math:`b = W_{hh} h + b_{hh}` are
    :math:`r, z, n` in that order.

    .. math:: n = \tanh(a_n + \sigma(a_r + b_r)\,b_n), \quad h' = n + \sigma(a_z + b_z)\,(h - n)
    """

    mode, _gates = "GRU", 3

    def forward(self, input: Any, hx: Tensor | None = None) -> tuple[Any, Tensor]:
        """As for `RNN`."""
        y, (h,) = self._run(input, hx)
        return y, h
