"""How kernels are compiled."""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import logging
import sys
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types import unliteral

from spec_ref.file_locks import locked
from spec_ref.locks import hold_across_forks

Kernel = Callable[..., Any]
PATIENCE_SECONDS = 3.0

# A child that was forked while another thread compiled could never take Numba's lock.
hold_across_forks(global_compiler_lock)


class _Notice:
    """Tells the user once why first calls are slow, when compiling has taken long enough."""

    def __init__(self) -> None:
        self._seconds, self._counted_until = 0.0, 0.0

    def count(self, began: float) -> None:
        """A kernel's time includes that of the kernels that it calls, which end first."""
        before, now = self._seconds, time.monotonic()
        self._seconds += now - max(began, self._counted_until)
        self._counted_until = now
        if before < PATIENCE_SECONDS <= self._seconds:
            logging.getLogger(__package__).warning(
                "Numba is compiling each kernel at its first call, which can take a minute for a "
                "network. The results are cached, so later runs start quickly."
            )


_notice = _Notice()


class _RebuildingCache(FunctionCache):  # type: ignore[misc]
    """Numba's own raises on an emptied or truncated file, in every process until it is deleted."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        self._asked = time.monotonic()
        try:
            return super().load_overload(signature, context)
        except Exception:  # The files are pickles, and a damaged one can raise anything.
            self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        _notice.count(self._asked)
        # Two processes could give one file's name to the code for different types.
        with locked(Path(self.cache_path)):
            super().save_overload(signature, compiled)


@cache
def _digest(name: str) -> str:
    """Of a module, and of all those of this package whose names it imports."""
    module = sys.modules[name]
    owners = {
        value.__name__ if inspect.ismodule(value) else getattr(value, "__module__", None) or name
        for value in vars(module).values()
    }
    imported = sorted(o for o in owners - {name} if o.startswith(f"{__package__}."))
    source = Path(inspect.getfile(module)).read_bytes()
    return hashlib.sha256(source + "".join(map(_digest, imported)).encode()).hexdigest()


def kernel(function: Kernel, *sources: Kernel) -> Kernel:
    """Its cache is renewed when its file or one of the `sources`' changes, or one they import."""
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # There is no folder to write the cache in.
        compiled._cache = _RebuildingCache(function)
        stamp = [_digest(source.__module__) for source in (function, *sources)]
        compiled._cache._cache_file._source_stamp = stamp
    return compiled


def part(function: Kernel) -> Kernel:
    """A part of a kernel, which is inlined into it."""
    compiled: Any = numba.njit(error_model="numpy", forceinline=True, no_cpython_wrapper=True)(
        function
    )
    # Numba would compile it anew for each constant argument, which LLVM folds in any case.
    template = compiled.get_call_template
    compiled.get_call_template = lambda given, named: template(tuple(map(unliteral, given)), named)
    return compiled
