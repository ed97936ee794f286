"""Advisory locks that end with their process, and hold between threads too.

Windows and some file systems have none, so a caller must do no harm when it gets none.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A holder may be stopped, or be the user's own `flock folder command`.
PATIENCE_SECONDS = 10.0
NAP_SECONDS = 0.002


def lock(descriptor: int, *, shared: bool = False, wait: bool = True) -> bool:
    """Whether the lock was taken. It lasts until the descriptor is closed."""
    if sys.platform == "win32":
        return False
    try:
        import fcntl
    except ImportError:
        return False
    deadline = time.monotonic() + PATIENCE_SECONDS
    while True:
        try:
            fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
        except BlockingIOError:
            if not wait or time.monotonic() > deadline:
                return False
            time.sleep(NAP_SECONDS)
        except OSError:
            return False
        else:
            return True


@contextmanager
def locked(path: Path, *, shared: bool = False, wait: bool = True) -> Iterator[bool]:
    """Whether the block has the lock on this file or folder. Nothing is written."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        descriptor = None
    if descriptor is None:
        yield False
        return
    process, held = os.getpid(), False
    try:
        held = lock(descriptor, shared=shared, wait=wait)
        yield held
    finally:
        # Closing is not enough if another thread has forked meanwhile.
        if held and process == os.getpid():
            import fcntl

            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)
