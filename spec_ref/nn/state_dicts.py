"""The work behind ``state_dict`` and ``load_state_dict``."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from spec_ref.core.autograd import no_grad
from spec_ref.core.tensor import Tensor
from spec_ref.nn.parameter import Parameter

VERSION = 1


class ModuleLike(Protocol):
    """What saving and loading use of a module."""

    _parameters: OrderedDict[str, Parameter | None]
    _buffers: OrderedDict[str, Tensor | None]
    _modules: OrderedDict[str, Any]
    _non_persistent_buffers_set: set[str]

    def _get_name(self) -> str: ...

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None: ...


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not self.missing_keys and not self.unexpected_keys:
            return "<All keys matched successfully>"
        fields = f"missing_keys={self.missing_keys}, unexpected_keys={self.unexpected_keys}"
        return f"IncompatibleKeys({fields})"


def new_state_dict() -> OrderedDict[str, Any]:
    state: OrderedDict[str, Any] = OrderedDict()
    vars(state)["_metadata"] = OrderedDict()
    return state


def own_state(module: ModuleLike) -> dict[str, Tensor]:
    """A module's parameters, then its persistent buffers, without those of its children."""
    slots = (*module._parameters.items(), *module._buffers.items())
    transient = module._non_persistent_buffers_set
    return {name: tensor for name, tensor in slots if tensor is not None and name not in transient}


def load_tree(root: ModuleLike, state_dict: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    if not isinstance(state_dict, Mapping):
        raise TypeError(f"state_dict must map names to tensors, got {type(state_dict).__name__}")
    for key in state_dict:
        if not isinstance(key, str):
            raise TypeError(f"a state dict's keys must be str, got {key!r}")

    # Hooks and overrides may edit the dict, and the caller's must not change.
    working = new_state_dict()
    working.update(state_dict)
    metadata = vars(working)["_metadata"] = getattr(state_dict, "_metadata", None) or {}
    keys, errors = IncompatibleKeys([], []), list[str]()

    def load(module: ModuleLike, prefix: str) -> None:
        local_metadata = dict(metadata.get(prefix[:-1], {}))
        module._load_from_state_dict(working, prefix, local_metadata, True, *keys, errors)
        for name, child in module._modules.items():
            if child is not None:
                load(child, f"{prefix}{name}.")

    load(root, "")
    if strict and keys.unexpected_keys:
        errors.insert(0, f"Unexpected key(s): {', '.join(map(repr, keys.unexpected_keys))}")
    if strict and keys.missing_keys:
        errors.insert(0, f"Missing key(s): {', '.join(map(repr, keys.missing_keys))}")
    if errors:
        raise RuntimeError("\n  ".join([f"cannot load the state of {root._get_name()}:", *errors]))
    return keys


def load_tensors(targets: Mapping[str, Tensor], state_dict: Mapping[str, Any]) -> Iterator[str]:
    """Copy in each target that the dict has, and yield a message for each that does not fit."""
    for key, target in targets.items():
        if key not in state_dict:
            continue
        source = state_dict[key]
        if not isinstance(source, (Tensor, np.ndarray, np.generic)):
            yield f"{key!r} must be a tensor or a NumPy array, got {type(source).__name__}"
        elif source.shape != target.shape:
            given, due = tuple(source.shape), tuple(target.shape)
            yield f"size mismatch for {key!r}: the dict has {given}, the module {due}"
        else:
            try:
                with no_grad():
                    target.copy_(source)  # type: ignore[arg-type]
            except (RuntimeError, TypeError, ValueError) as error:
                yield f"{key!r} cannot be copied in: {error}"
