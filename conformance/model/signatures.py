"""Documented signatures, each the text of a parameter list without ``self``."""

from __future__ import annotations

from inspect import Signature, signature
from typing import NamedTuple

from conformance.model.layer_spec import SUBJECTS


class InNamespace(NamedTuple):
    """A default that is an attribute of the backend's own namespace."""

    name: str

    def __repr__(self) -> str:
        return f"flow.{self.name}"


ATTRIBUTES = {"_grad_t"}

MODULE = {
    **dict.fromkeys(
        (
            *("__dir__", "__getstate__", "__hash__", "__init_subclass__", "__reduce__"),
            *("__repr__", "__sizeof__", "__str__", "_get_backward_hooks", "_get_name"),
            *("_shallow_repr", "children", "cpu", "double", "eval", "extra_repr", "float", "half"),
            *("make_contiguous_params_group", "modules", "named_children", "to_local"),
        ),
        "",
    ),
    # Python passes these their arguments by position, so the names are free.
    **dict.fromkeys(
        (
            *("__delattr__", "__eq__", "__format__", "__ge__", "__getattr__", "__getattribute__"),
            *("__gt__", "__le__", "__lt__", "__ne__", "__new__", "__reduce_ex__", "__setstate__"),
            "__subclasshook__",
        ),
        "argument, /",
    ),
    "__setattr__": "name, value, /",
    **dict.fromkeys(("__call__", "to", "to_consistent"), "*args, **kwargs"),
    **dict.fromkeys(("_apply", "apply"), "fn"),
    **dict.fromkeys(("buffers", "parameters"), "recurse=True"),
    **dict.fromkeys(("named_buffers", "named_parameters"), "prefix='', recurse=True"),
    **dict.fromkeys(("get_parameter", "get_submodule"), "target"),
    **dict.fromkeys(("_to_memory_format", "to_memory_format"), "memory_format"),
    **dict.fromkeys(
        (
            *("_register_state_dict_hook", "register_backward_hook", "register_forward_hook"),
            *("register_forward_pre_hook", "register_full_backward_hook"),
            "register_state_dict_pre_hook",
        ),
        "hook",
    ),
    "_load_from_state_dict": (
        "state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs"
    ),
    "_maybe_warn_non_full_backward_hook": "args, res, grad_fn",
    "_named_members": "get_members_fn, prefix='', recurse=True",
    "_register_load_state_dict_pre_hook": "hook, with_module=False",
    "_save_to_state_dict": "destination, prefix, keep_vars",
    "add_module": "name, module",
    "cuda": "device=None",
    "load_state_dict": "state_dict, strict=True",
    "named_modules": "memo=None, prefix=''",
    "register_buffer": "name, tensor, persistent=True",
    "register_parameter": "name, param",
    "requires_grad_": "requires_grad=True",
    "state_dict": "destination=None, prefix='', keep_vars=False",
    "to_empty": "*, device",
    "to_global": "placement=None, sbp=None",
    "train": "mode=True",
    "zero_grad": "set_to_none=False",
}


class _Namespace:
    def __getattr__(self, name: str) -> InNamespace:
        return InNamespace(name)


def documented(class_name: str, member: str) -> Signature | None:
    text = SUBJECTS[class_name].signatures.get(member, MODULE.get(member))
    return None if text is None else signature(eval(f"lambda {text}: ...", {"flow": _Namespace()}))
