"""One step of each recurrence, and the modules that take a single step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from spec_ref.core import dtypes
from spec_ref.core.autograd import no_grad
from spec_ref.core.creation import zeros
from spec_ref.core.devices import DeviceLike
from spec_ref.core.global_tensors import batchwise
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.functions.activations import relu, sigmoid, tanh
from spec_ref.nn import arguments
from spec_ref.nn.functional.linear_maps import linear
from spec_ref.nn.module import Module
from spec_ref.nn.parameter import Parameter, uniform_by_fan_in

__all__ = ["GRUCell", "LSTMCell", "RNNCell"]

State = tuple[Tensor, ...]
"""``(h,)``, or for an LSTM ``(h, c)``."""
Step = Callable[[Tensor, Tensor, State], State]
"""From ``linear(x)``, ``linear(h)`` and the state, to the next state."""


def _lstm_step(of_input: Tensor, of_state: Tensor, state: State) -> State:
    i, f, g, o = (of_input + of_state).chunk(4, -1)
    c = sigmoid(f) * state[1] + sigmoid(i) * tanh(g)
    return sigmoid(o) * tanh(c), c


def _gru_step(of_input: Tensor, of_state: Tensor, state: State) -> State:
    (x_r, x_z, x_n), (h_r, h_z, h_n) = of_input.chunk(3, -1), of_state.chunk(3, -1)
    n = tanh(x_n + sigmoid(x_r + h_r) * h_n)
    return (n + sigmoid(x_z + h_z) * (state[0] - n),)


STEPS: dict[str, Step] = {
    "RNN_TANH": lambda of_input, of_state, state: (tanh(of_input + of_state),),
    "RNN_RELU": lambda of_input, of_state, state: (relu(of_input + of_state),),
    "LSTM": _lstm_step,
    "GRU": _gru_step,
}


def rnn_mode(nonlinearity: str) -> str:
    return f"RNN_{arguments.choice('nonlinearity', nonlinearity, ('tanh', 'relu')).upper()}"


class Recurrence(Module):
    """What the cells share with the layers."""

    _gates = 1
    mode: str

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        self.input_size = arguments.integer("input_size", input_size, low=0)
        self.hidden_size = arguments.integer("hidden_size", hidden_size, low=1)
        if isinstance(bias, str):  # In PyTorch, RNN takes its nonlinearity in this place.
            raise TypeError(f"bias must be a bool, got {bias!r}; give nonlinearity by its name")
        self.bias = bias

    def _shapes(self, inputs: int, outputs: int) -> dict[str, tuple[int, ...]]:
        rows = self._gates * self.hidden_size
        weights = {"weight_ih": (rows, inputs), "weight_hh": (rows, outputs)}
        return {**weights, **dict.fromkeys(("bias_ih", "bias_hh") if self.bias else (), (rows,))}

    @no_grad()
    def reset_parameters(self) -> None:
        """Draw each parameter anew, uniformly within ``1 / sqrt(hidden_size)`` of 0."""
        for parameter in self.parameters():
            parameter.copy_(uniform_by_fan_in(self.hidden_size, tuple(parameter.shape)))

    def _checked_state(
        self, x: Tensor, hx: Any, shapes: Sequence[tuple[int, ...]], weights: dict[str, Any]
    ) -> list[Any]:
        """A tensor or None for each of the shapes, once all the operands are found to fit."""
        if x.shape[-1] != self.input_size:
            raise RuntimeError(
                f"the input's last length must be input_size, {self.input_size}: {tuple(x.shape)}"
            )
        given = [None] * len(shapes) if hx is None else [hx] if len(shapes) == 1 else hx
        if not isinstance(given, (tuple, list)) or len(given) != len(shapes):
            raise TypeError(f"the state of an LSTM is a pair (h, c), got {type(hx).__name__}")
        state = {} if hx is None else dict(zip("hc", given, strict=False))
        for (name, part), shape in zip(state.items(), shapes, strict=False):
            if require_tensor(part, f"the state {name}").shape != shape:
                raise RuntimeError(f"the state {name} must be {shape}, got {tuple(part.shape)}")
        require_together(input=x, **state, **weights)
        for name, other in (state | weights).items():
            if other is not None and other.dtype is not x.dtype:
                raise RuntimeError(
                    f"input is {x.dtype} but {name} is {other.dtype}; convert one with .to()"
                )
        return list(given)


def or_zeros(state: Tensor | None, x: Tensor, *shape: int) -> Tensor:
    return zeros(shape, dtype=x.dtype, device=x.device) if state is None else state


class _Cell(Recurrence):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: dtypes.DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"):
            self.register_parameter(name, None)
        for name, shape in self._shapes(input_size, hidden_size).items():
            setattr(self, name, Parameter(zeros(shape, device=device, dtype=dtype)))
        self.reset_parameters()

    def _next(self, input: Tensor, hx: Any) -> State:
        if require_tensor(input, "input").ndim not in (1, 2):
            raise ValueError(f"input must be (N, input_size) or (input_size,), got {input.shape}")
        names = ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
        weights, parts = {name: getattr(self, name) for name in names}, 1 + (self.mode == "LSTM")
        shape = (*input.shape[:-1], self.hidden_size)
        state = self._checked_state(input, hx, [shape] * parts, weights)

        def step(x: Tensor, *rest: Any) -> State:
            old = tuple(or_zeros(part, x, len(x), self.hidden_size) for part in rest[:parts])
            w_ih, b_ih, w_hh, b_hh = rest[parts:]
            return STEPS[self.mode](linear(x, w_ih, b_ih), linear(old[0], w_hh, b_hh), old)

        if input.ndim == 2:
            return batchwise(step, input, *state, shared=list(weights.values()))
        rows = (None if part is None else part[None] for part in (input, *state))
        return tuple(part[0] for part in batchwise(step, *rows, shared=list(weights.values())))

    def extra_repr(self) -> str:
        """The sizes, and each other argument that is not its default."""
        return f"{self.input_size}, {self.hidden_size}" + f", bias={self.bias}" * (not self.bias)


class RNNCell(_Cell):
    """One step of `RNN`, whose parameters it has without the ending ``_l0``.

    >>> import spec_ref as flow
    >>> flow.nn.RNNCell(3, 2)(flow.ones(4, 3)).shape
    oneflow.Size([4, 2])
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike | None = None,
        dtype: dtypes.DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity = nonlinearity

    @property
    def mode(self) -> str:  # type: ignore[override]
        if self.nonlinearity not in ("tanh", "relu"):
            raise RuntimeError(f"nonlinearity must be 'tanh' or 'relu', got {self.nonlinearity!r}")
        return rnn_mode(self.nonlinearity)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        """The next ``h``, from `hx` or else from zeros. The batch axis may be left out."""
        return self._next(input, hx)[0]

    def extra_repr(self) -> str:
        """The sizes, and each other argument that is not its default."""
        shown = f", nonlinearity={self.nonlinearity}" * (self.nonlinearity != "tanh")
        return super().extra_repr() + shown


class LSTMCell(_Cell):
    """One step of `LSTM`, whose parameters it has without the ending ``_l0``."""

    mode, _gates = "LSTM", 4

    def forward(self, input: Tensor, hx: State | None = None) -> State:
        """The next ``(h, c)``, from `hx` or else from zeros. The batch axis may be left out."""
        return self._next(input, hx)


class GRUCell(_Cell):
    """One step of `GRU`, whose parameters it has without the ending ``_l0``."""

    mode, _gates = "GRU", 3

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        """The next ``h``, from `hx` or else from zeros. The batch axis may be left out."""
        return self._next(input, hx)[0]
