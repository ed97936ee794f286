"""Registries of hooks, and the handles that remove them."""

from __future__ import annotations

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeAlias

Hook: TypeAlias = Callable[..., Any]
Hooks: TypeAlias = "OrderedDict[int, Hook]"


class RemovableHandle:
    """Removes one hook, by `remove` or on leaving a ``with`` block."""

    _ids = itertools.count()

    def __init__(self, hooks_dict: Hooks) -> None:
        self.hooks_dict_ref = weakref.ref(hooks_dict)
        self.id = next(RemovableHandle._ids)

    def remove(self) -> None:
        hooks = self.hooks_dict_ref()
        if hooks is not None:
            hooks.pop(self.id, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()

    def __reduce__(self) -> tuple[object, tuple[Hooks]]:
        # A copied module has no hooks, so a handle that it kept has nothing to remove.
        return RemovableHandle, (OrderedDict(),)


def checked_hook(hook: Hook) -> Hook:
    if not callable(hook):
        raise TypeError(f"a hook must be callable, got {hook!r}")
    return hook


def register(hooks: Hooks, hook: Hook) -> RemovableHandle:
    handle = RemovableHandle(hooks)
    hooks[handle.id] = checked_hook(hook)
    return handle
