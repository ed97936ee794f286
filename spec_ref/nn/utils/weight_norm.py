"""Learning a weight's length apart from its direction."""

from __future__ import annotations

from typing import Any, TypeVar

from spec_ref.core.operations import axis_number
from spec_ref.core.tensor import Tensor
from spec_ref.functions.operands import widened
from spec_ref.functions.reductions import vector_norm
from spec_ref.nn import arguments
from spec_ref.nn.module import Module
from spec_ref.nn.parameter import Parameter

M = TypeVar("M", bound=Module)


class WeightNorm:
    """The hook that sets a weight before each call."""

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else arguments.integer("dim", dim)

    def lengths(self, v: Tensor) -> Tensor:
        if self.dim == -1:
            return vector_norm(widened(v))
        kept = axis_number(self.dim, v.ndim)
        return vector_norm(widened(v), 2, [a for a in range(v.ndim) if a != kept], keepdim=True)

    def compute_weight(self, module: Module) -> Tensor:
        g, v = getattr(module, f"{self.name}_g"), getattr(module, f"{self.name}_v")
        return (widened(v) * (widened(g) / self.lengths(v))).to(v.dtype)

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))


def _hook_key(module: Module, name: str) -> int | None:
    if not isinstance(module, Module):
        raise TypeError(f"module must be a Module, got {type(module).__name__}")
    hooks = module._forward_pre_hooks.items()
    return next(
        (k for k, hook in hooks if isinstance(hook, WeightNorm) and hook.name == name), None
    )


def weight_norm(module: M, name: str = "weight", dim: int | None = 0) -> M:
    """Replace a parameter by two, ``name_g`` and ``name_v``, and return the module.

    Before each call, a hook sets the weight to ``g * v / norm(v)``. The norm is that of each slice
    along `dim`; with None or -1 it is that of the whole tensor. A copy or a pickle of a module has
    no hooks, so carry its state over with a state dict.

    >>> import spec_ref as flow
    >>> layer = flow.nn.utils.weight_norm(flow.nn.Linear(3, 2))
    >>> {name: tuple(value.shape) for name, value in layer.named_parameters()}
    {'bias': (2,), 'weight_g': (2, 1), 'weight_v': (2, 3)}
    """
    if _hook_key(module, name) is not None:
        raise RuntimeError(f"weight_norm is already applied to {name!r}")
    hook, weight = WeightNorm(name, dim), module.get_parameter(name)
    if "." in name:
        raise ValueError(f"{name!r} belongs to a child; give weight_norm that module")
    lengths = hook.lengths(weight.detach()).to(weight.dtype)
    for suffix, values in (("g", lengths), ("v", weight.detach())):
        module.register_parameter(f"{name}_{suffix}", Parameter(values, weight.requires_grad))
    delattr(module, name)
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: M, name: str = "weight") -> M:
    """Make the weight one parameter again, with its present values, and return the module."""
    if (key := _hook_key(module, name)) is None:
        raise ValueError(f"weight_norm is not applied to {name!r} of {type(module).__name__}")
    hook: Any = module._forward_pre_hooks.pop(key)
    is_trained = any(getattr(module, f"{name}_{suffix}").requires_grad for suffix in "gv")
    setattr(module, name, Parameter(hook.compute_weight(module).detach(), is_trained))
    for suffix in "gv":
        delattr(module, f"{name}_{suffix}")
    return module
