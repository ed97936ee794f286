"""Modules that advance with each call, and that several threads may share."""

from __future__ import annotations

import copy
from typing import Any

from spec_ref.locks import ForkSafeLock
from spec_ref.nn.module import Module


class StatefulModule(Module):
    """A subclass holds `_lock` while it uses the attributes that it names in `_STATE`."""

    _STATE: tuple[str, ...] = ()

    def __init__(self) -> None:
        super().__init__()
        self._lock = ForkSafeLock()

    def __getstate__(self) -> dict[str, Any]:
        """The attributes for a pickle or a deep copy, as they are between two calls."""
        with self._lock:
            state = super().__getstate__()
            del state["_lock"]
            # Copied here, since the caller goes through them after the lock is released.
            changing = {name: state[name] for name in self._STATE}
            return state | copy.deepcopy(changing, {id(self): self})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Take the attributes that `__getstate__` gave, and start with no hooks."""
        super().__setstate__(state)
        self._lock = ForkSafeLock()

    def __copy__(self) -> StatefulModule:
        """A shallow copy shares the state, and so the lock too."""
        twin = type(self).__new__(type(self))
        with self._lock:
            Module.__setstate__(twin, Module.__getstate__(self))
        return twin
