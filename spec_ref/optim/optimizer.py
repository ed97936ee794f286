"""What all optimisers share: groups of parameters, their settings, and saved state."""

from __future__ import annotations

import copy
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from spec_ref.core import dtypes
from spec_ref.core.autograd import enable_grad, no_grad
from spec_ref.core.creation import zeros_like
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.kernels.protocol import UnsupportedOperator
from spec_ref.nn import arguments
from spec_ref.nn.utils import clip_grad_norm_

Params = Iterable[Tensor] | Iterable[dict[str, Any]]

_CLIPPING = ("clip_grad_max_norm", "clip_grad_norm_type")


class ParamGroup(dict[str, Any]):
    """Some parameters, under ``"params"``, and their settings. A step reads them afresh."""

    @property
    def parameters(self) -> list[Tensor]:
        return self["params"]


class Optimizer:
    """The base of the optimisers.

    Args:
        parameters: leaf tensors, or dicts that each have some as ``"params"`` beside settings.
        options: the settings of each group that does not give its own.

    `state` has a dict of tensors for each parameter, and the number of steps under ``"step"``.
    """

    def __init__(self, parameters: Params, options: dict[str, Any]) -> None:
        self.defaults = options
        self.param_groups: list[ParamGroup] = []
        self.state: dict[Any, Any] = defaultdict(dict, step=0)
        self._check(options)
        if isinstance(parameters, Tensor):
            raise TypeError("params must be an iterable of tensors or of dicts, not one tensor")
        given: list[Any] = _in_order(parameters)
        if not given:
            raise ValueError("an optimiser needs at least one parameter")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def _check(self, settings: Mapping[str, Any]) -> None:
        """Refuse settings that are out of range."""

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add ``param_group["params"]``, with the group's settings and else the defaults."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError(f"a parameter group is a dict with 'params', got {param_group!r}")
        given = param_group["params"]
        parameters = [given] if isinstance(given, Tensor) else _in_order(given)
        if not all(require_tensor(parameter, "a parameter").is_leaf for parameter in parameters):
            raise ValueError("only a leaf can be optimised, not the result of an operation")
        own = set(map(id, parameters))
        if not own.isdisjoint(map(id, self._parameters())):
            raise ValueError("a parameter can be in only one group")
        if len(own) < len(parameters):
            warnings.warn("a parameter that is listed twice is stepped twice", stacklevel=2)
        group = ParamGroup(copy.deepcopy(self.defaults) | param_group, params=parameters)
        group["_enable_clip_grad"] = all(name in group for name in _CLIPPING)
        self._check(group)
        self.param_groups.append(group)
        self.state.update({parameter: {} for parameter in parameters})

    def _parameters(self) -> list[Tensor]:
        return [parameter for group in self.param_groups for parameter in group["params"]]

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update each parameter that has a gradient. Any `closure` is called first, with gradients
        enabled, and its result is returned."""
        with enable_grad():
            loss = None if closure is None else closure()
        with no_grad():
            for group in self.param_groups:
                self._update(group)
        self.state["step"] += 1
        return loss

    def _update(self, group: ParamGroup) -> None:
        if not (pairs := [(p, p.grad) for p in group["params"] if p.grad is not None]):
            return
        kernel, names, step = self._plan(group)
        for parameter, gradient in pairs:
            state = self.state[parameter]
            for name in names:
                if name and name not in state:
                    state[name] = zeros_like(parameter)
            moments = [state[name] if name else None for name in names]
            if not _runs_fused(kernel, parameter, gradient, moments, step):
                value = self._next(_widened(parameter), _widened(gradient), moments, step)
                parameter.copy_(value)

    def _plan(self, group: ParamGroup) -> tuple[str, Sequence[str | None], Any]:
        """This step's fused kernel, the names of its moments, and its settings."""
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def _next(self, value: Tensor, gradient: Tensor, moments: Sequence[Any], step: Any) -> Tensor:
        """Update the moments as that kernel would, and give the parameter's new value."""
        raise NotImplementedError

    def zero_grad(self, set_to_none: bool = False) -> None:
        """Zero the parameters' gradients in place, or drop them."""
        for parameter in self._parameters():
            if set_to_none:
                parameter.grad = None
            elif parameter.grad is not None:
                parameter.grad.detach().zero_()

    def clip_grad(self, error_if_nonfinite: bool = False) -> None:
        """Clip each group's gradients by its ``clip_grad_max_norm`` and ``clip_grad_norm_type``."""
        for group in self.param_groups:
            if group["_enable_clip_grad"]:
                limit, order = (group[name] for name in _CLIPPING)
                clip_grad_norm_(
                    group["params"], limit, order, error_if_nonfinite=error_if_nonfinite
                )
            else:
                warnings.warn(
                    f"a group without {' and '.join(_CLIPPING)} is not clipped", stacklevel=2
                )

    def state_dict(self) -> dict[str, Any]:
        """``"state"`` and ``"param_groups"``, with a number in the place of each parameter.

        The tensors are the optimiser's own, so a later step changes them.
        """
        numbers = {id(parameter): n for n, parameter in enumerate(self._parameters())}
        return {
            "state": {
                numbers[id(key)] if isinstance(key, Tensor) else key: copy.copy(value)
                for key, value in self.state.items()
            },
            "param_groups": [
                {**group, "params": [numbers[id(parameter)] for parameter in group["params"]]}
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take copies of the state and settings of an optimiser with groups of the same sizes."""
        saved_groups, saved_state = state_dict["param_groups"], state_dict["state"]
        own, saved = ([len(g["params"]) for g in gs] for gs in (self.param_groups, saved_groups))
        if own != saved:
            raise ValueError(f"the state is for groups of {saved} parameters, not of {own}")
        if "step" not in saved_state:
            raise ValueError("the state lacks 'step', the number of steps taken")
        numbers = (number for group in saved_groups for number in group["params"])
        parameters = dict(zip(numbers, self._parameters(), strict=True))
        state: dict[Any, Any] = defaultdict(dict)
        for key, value in saved_state.items():
            if key in parameters:
                parameter = parameters[key]
                state[parameter] = {n: _for_parameter(parameter, n, v) for n, v in value.items()}
            else:
                state[key] = copy.deepcopy(value)
        self.state = state
        for group, settings in zip(self.param_groups, saved_groups, strict=True):
            # OneFlow 0.9.0 saves the settings one level down.
            group.update(copy.deepcopy(settings.get("_options", settings)), params=group["params"])


def _runs_fused(
    kernel: str, parameter: Tensor, gradient: Tensor, moments: Sequence[Tensor | None], step: Any
) -> bool:
    """Whether the device has this kernel, and has run it. It takes no tensor that needs a copy."""
    own, tensors = parameter._values, (parameter, gradient, *moments)
    held = [None if tensor is None else tensor._values for tensor in tensors]
    if parameter._layout is not None or 0 in own.shape or not own.dtype.is_floating_point:
        return False
    for values in filter(None, held):
        is_alike = (values.shape, values.dtype, values.device) == (own.shape, own.dtype, own.device)
        if not (is_alike and values.is_staged()):
            return False
    try:
        getattr(own.kernels, kernel)(*(values and values.array for values in held), step)
    except UnsupportedOperator:
        return False
    for values in filter(None, (own, *held[2:])):
        values.written_through(values)
    return True


def updated(moment: Tensor, rule: Callable[[Tensor], Tensor]) -> Tensor:
    """Store ``rule(old)``, and return it as it was before it was rounded for that."""
    new = rule(_widened(moment))
    moment.copy_(new)
    return new


def require_at_least_zero(settings: Mapping[str, Any], *names: str) -> None:
    # OneFlow asserts its ranges (python/oneflow/nn/optimizer), so callers catch that type.
    for name in names:
        if not arguments.real(name, settings[name]) >= 0:
            raise AssertionError(f"{name} must be at least 0, got {settings[name]}")


def _widened(tensor: Tensor) -> Tensor:
    """In 16 bits a squared gradient could overflow, and eps would vanish."""
    return tensor.to(dtypes.promote(tensor.dtype, dtypes.float32))


def _in_order(items: Iterable[Any]) -> list[Any]:
    if isinstance(items, (set, frozenset)):
        raise TypeError("saved state follows the parameters' order, so give a list, not a set")
    return list(items)


def _for_parameter(parameter: Tensor, name: str, value: Any) -> Any:
    if not isinstance(value, Tensor) or (value.ndim == 0 and parameter.ndim > 0):
        return copy.deepcopy(value)
    if value.shape != parameter.shape:
        raise ValueError(
            f"the saved {name} has shape {tuple(value.shape)}, "
            f"but its parameter has {tuple(parameter.shape)}"
        )
    return zeros_like(parameter).copy_(value.numpy())
