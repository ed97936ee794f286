"""Module's documented signatures, without ``self``, each written as a function that does nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from conformance.model.layer_spec import SUBJECTS


class InNamespace(NamedTuple):
    """A default that is an attribute of the backend's own namespace."""

    name: str

    def __repr__(self) -> str:
        return f"flow.{self.name}"


Signatures = dict[str, Callable[..., object]]

ATTRIBUTES = {"_grad_t"}

# fmt: off
MODULE: Signatures = {
    **dict.fromkeys(
        (
            *("__dir__", "__getstate__", "__hash__", "__init_subclass__", "__reduce__"),
            *("__repr__", "__sizeof__", "__str__", "_get_backward_hooks", "_get_name"),
            *("_shallow_repr", "children", "cpu", "double", "eval", "extra_repr", "float", "half"),
            *("make_contiguous_params_group", "modules", "named_children", "to_local"),
        ),
        lambda: ...,
    ),
    # Python passes these their arguments by position, so the names are free.
    **dict.fromkeys(
        (
            *("__delattr__", "__eq__", "__format__", "__ge__", "__getattr__", "__getattribute__"),
            *("__gt__", "__le__", "__lt__", "__ne__", "__new__", "__reduce_ex__", "__setstate__"),
            "__subclasshook__",
        ),
        lambda argument, /: ...,
    ),
    "__setattr__": lambda name, value, /: ...,
    **dict.fromkeys(("__call__", "to", "to_consistent"), lambda *args, **kwargs: ...),
    **dict.fromkeys(("_apply", "apply"), lambda fn: ...),
    **dict.fromkeys(("buffers", "parameters"), lambda recurse=True: ...),
    **dict.fromkeys(("named_buffers", "named_parameters"), lambda prefix="", recurse=True: ...),
    **dict.fromkeys(("get_parameter", "get_submodule"), lambda target: ...),
    **dict.fromkeys(("_to_memory_format", "to_memory_format"), lambda memory_format: ...),
    **dict.fromkeys(
        (
            *("_register_state_dict_hook", "register_backward_hook", "register_forward_hook"),
            *("register_forward_pre_hook", "register_full_backward_hook"),
            "register_state_dict_pre_hook",
        ),
        lambda hook: ...,
    ),
    "_load_from_state_dict": (
        lambda state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys,
        error_msgs: ...
    ),
    "_maybe_warn_non_full_backward_hook": lambda args, res, grad_fn: ...,
    "_named_members": lambda get_members_fn, prefix="", recurse=True: ...,
    "_register_load_state_dict_pre_hook": lambda hook, with_module=False: ...,
    "_save_to_state_dict": lambda destination, prefix, keep_vars: ...,
    "add_module": lambda name, module: ...,
    "cuda": lambda device=None: ...,
    "load_state_dict": lambda state_dict, strict=True: ...,
    "named_modules": lambda memo=None, prefix="": ...,
    "register_buffer": lambda name, tensor, persistent=True: ...,
    "register_parameter": lambda name, param: ...,
    "requires_grad_": lambda requires_grad=True: ...,
    "state_dict": lambda destination=None, prefix="", keep_vars=False: ...,
    "to_empty": lambda *, device: ...,
    "to_global": lambda placement=None, sbp=None: ...,
    "train": lambda mode=True: ...,
    "zero_grad": lambda set_to_none=False: ...,
}

# fmt: on


def documented(class_name: str, member: str) -> Callable[..., object] | None:
    return SUBJECTS[class_name].signatures.get(member) or MODULE.get(member)
