"""Hidden files that are locked while their writer lives, so that a killed writer's can be found.

A name is ``.NAME.TOKEN`` and perhaps a suffix. The token is 32 hex digits: `MARK`, a hash of the
host's name, and a random part.
"""

from __future__ import annotations

import os
import platform
import re
import stat
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from spec_ref.file_locks import lock, locked

# Tells these files from a user's that end in a hash.
MARK = "d4af7ed0"
# Some mounts keep each host's locks to itself, so another host's file must also be long unused.
OTHER_HOST_SECONDS = 24 * 3600
ATTEMPTS = 20


class ScratchFile:
    """A new file beside `path`. Missing folders are made."""

    def __init__(self, path: Path, suffix: str = "") -> None:
        self._process = os.getpid()
        for attempts_left in reversed(range(ATTEMPTS)):
            token = MARK + _host() + os.urandom(8).hex()
            self.path = path.with_name(f".{_stem(path)}.{token}{suffix}")
            try:
                self._create()
                return
            except (FileNotFoundError, FileExistsError):
                # Until it is locked, another writer may clear away the file or its empty folder.
                if not attempts_left:
                    raise

    def _create(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.file = self.path.open("xb")
        try:
            self._is_locked = lock(self.file.fileno())
            self.path.stat()
        except BaseException:
            self.remove()
            raise

    def rename(self, path: Path) -> None:
        # The lock must outlast the name, but Windows cannot rename an open file.
        if not self._is_locked:
            self.file.close()
        self.path.replace(path)
        self.file.close()

    def close(self) -> None:
        """Drop what is still buffered: the disk may be full, or this a forked copy."""
        with suppress(OSError):
            self.file.raw.close()

    def remove(self) -> None:
        self.close()
        if self._process == os.getpid():
            with suppress(OSError):
                self.path.unlink()


def abandoned(path: Path, suffix: str = "") -> Iterator[Path]:
    """The scratch files in the folder of `path` whose writers are dead. Without locks, none."""
    try:
        names = [name for name in os.listdir(path.parent) if name[0] == "."]
    except OSError:
        return
    pattern = re.compile(r"\.(.*)\.([0-9a-f]{32})" + re.escape(suffix), re.DOTALL)
    for match in filter(None, map(pattern.fullmatch, names)):
        found, token = path.with_name(match[0]), match[2]
        try:
            status = found.lstat()
        except OSError:
            continue
        if token.startswith(MARK):
            is_old = time.time() - status.st_mtime > OTHER_HOST_SECONDS
            is_suspect = is_old or token.startswith(MARK + _host())
        else:
            # Release 0.1.0 has no mark, so only the name shows that a file is its draft.
            is_suspect = match[1] == _stem(path)
        if is_suspect and stat.S_ISREG(status.st_mode):
            with locked(found, shared=True, wait=False) as is_unused:
                if is_unused:
                    yield found


def _stem(path: Path) -> str:
    return path.name[:50]


def _host() -> str:
    return f"{zlib.crc32(os.fsencode(platform.node())):08x}"
