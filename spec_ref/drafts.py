"""Writing a file so that a failure leaves the earlier one whole."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from spec_ref.scratch_files import ScratchFile, abandoned


class Draft:
    """A file that takes the place of `path`, or of what that links to, when it is published.

    Making one removes the drafts that killed writers left in that folder.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._name, self._target = path, Path(path)
        self._scratch: ScratchFile | None = None
        with naming(path):
            if self._target.exists() and not self._target.is_file():
                # A pipe or a device such as /dev/null must not be replaced.
                self.file = self._target.open("wb")
                return
            self._target = self._target.resolve()
            for draft in abandoned(self._target):
                with suppress(OSError):
                    draft.unlink()
            self._scratch = ScratchFile(self._target)
            self.file = self._scratch.file

    def publish(self) -> None:
        with naming(self._name):
            if self._scratch is None:
                self.file.close()
                return
            self.file.flush()
            os.fsync(self.file.fileno())
            if self._target.exists():
                shutil.copymode(self._target, self._scratch.path)
            self._scratch.rename(self._target)

    def discard(self) -> None:
        """Without effect on a published file, or on the draft of a forked process's parent."""
        if self._scratch is None:
            with suppress(OSError):
                self.file.close()
        else:
            self._scratch.remove()


@contextmanager
def drafted(path: Path) -> Iterator[BinaryIO]:
    """The file of a `Draft` that is published if the block succeeds."""
    draft = Draft(path)
    try:
        with naming(path, keep_other_names=True):
            yield draft.file
        draft.publish()
    finally:
        draft.discard()


@contextmanager
def naming(path: str | os.PathLike[str], *, keep_other_names: bool = False) -> Iterator[None]:
    """Have an OSError name the user's file. The system names none, or else a hidden draft."""
    try:
        yield
    except OSError as error:
        # Without an errno, a file name would replace the error's message.
        if error.errno is not None and not (keep_other_names and error.filename is not None):
            error.filename = os.fspath(path)
            del error.filename2
        raise
