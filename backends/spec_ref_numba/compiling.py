"""How kernels are compiled."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.types import unliteral

from spec_ref.locks import hold_across_forks

Kernel = Callable[..., Any]

# A child that was forked while another thread compiled could never take Numba's lock.
hold_across_forks(global_compiler_lock)


class _RebuildingCache(FunctionCache):  # type: ignore[misc]
    """Numba's own raises on an emptied or truncated file, in every process until it is deleted."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # The files are pickles, and a damaged one can raise anything.
            self.flush()
            return None


def kernel(function: Kernel) -> Kernel:
    """Its cache is renewed when its own file changes, and not when one that it imports does."""
    compiled: Any = numba.njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # There is no folder to write the cache in.
        compiled._cache = _RebuildingCache(function)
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
