"""Locks that the child of a fork can take, though the threads that held them are gone."""

from __future__ import annotations

import os
import threading
import time
import weakref
from typing import Any

# A holder may be stuck, or may itself be waiting for the fork, so the wait has an end.
FORK_WAIT_SECONDS = 5.0


class ForkSafeLock:
    """A fork waits for its holder, so that the child does not inherit half a change.

    It is reentrant, for a signal handler that interrupts the holder.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        with _registry_lock:
            _registry.add(self)

    def __enter__(self) -> None:
        self._lock.acquire()

    def __exit__(self, *error: object) -> None:
        self._lock.release()


def hold_across_forks(lock: Any) -> None:
    """Make a fork wait for a library's reentrant lock too, for as long as that takes."""
    if lock not in _library_locks:
        _library_locks.append(lock)


_registry_lock = threading.RLock()
_registry: weakref.WeakSet[ForkSafeLock] = weakref.WeakSet()
_library_locks: list[Any] = []
_held_for_fork: set[Any] = set()


def _before_fork() -> None:
    _registry_lock.acquire()
    deadline = time.monotonic() + FORK_WAIT_SECONDS
    for lock in _registry:
        if lock._lock.acquire(timeout=max(deadline - time.monotonic(), 0)):
            _held_for_fork.add(lock._lock)
    # These come last, since the holders of the others may need them in order to finish.
    for library_lock in _library_locks:
        library_lock.acquire()
        _held_for_fork.add(library_lock)


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    _registry_lock.release()


def _after_fork_in_child() -> None:
    for lock in _registry:
        if lock._lock not in _held_for_fork:
            lock._lock = threading.RLock()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork_in_child
    )
