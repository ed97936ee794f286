"""Replacing the checkpoint in a folder, while others may be saving to it or loading from it.

Each save puts its tensors under names of its own, and then renames its pickle into place. Only the
tensors of a replaced pickle or of an ended save are removed, so this is safe even without locks.
A journal lists those, so that the next save can finish for a killed one, and never has to guess
whether a folder is the user's.
"""

from __future__ import annotations

import itertools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from spec_ref.checkpoints import format
from spec_ref.checkpoints.parsing import Graph
from spec_ref.core import dtypes
from spec_ref.drafts import drafted
from spec_ref.file_locks import locked
from spec_ref.scratch_files import ScratchFile, abandoned

TENSOR_FOLDER = re.compile(r"(global_)?tensor_\d+")
JOURNAL_NAME, JOURNAL_SUFFIX = "tensors", ".journal"

Store: TypeAlias = Callable[[np.ndarray], str]
"""Writes a tensor's values, and gives the name of their subfolder."""


def write(root: Path, dump: Callable[[BinaryIO, Store], None]) -> None:
    """`dump` writes the pickle."""
    if root.exists() and not root.is_dir():
        raise NotADirectoryError(f"{root} is a file, so a folder cannot be saved there")
    was_absent = not root.exists()
    try:
        _clear_killed_saves(root)
        _Save(root).run(dump)
    except BaseException:
        if was_absent:
            with suppress(OSError):
                root.rmdir()
        raise


class _Save:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._journal = ScratchFile(root / JOURNAL_NAME, JOURNAL_SUFFIX)
        self._listed: list[str] = []
        self._names = self._free_names()

    def run(self, dump: Callable[[BinaryIO, Store], None]) -> None:
        try:
            with ExitStack() as until_renamed, drafted(self._root / format.PICKLE_FILE) as file:
                dump(file, self._store)
                _sync(file)
                # If another save came between this listing and the rename, its tensors would
                # stay for ever. The slow part is done first, for when there is no lock.
                until_renamed.enter_context(locked(self._root))
                with suppress(PermissionError):
                    self._list(_in_use(self._root))
        finally:
            self._finish()

    def _finish(self) -> None:
        """The pickle says which side has won, even if an interrupt came just after the rename."""
        try:
            with suppress(OSError):
                _remove_unused(self._root, self._listed)
                self._journal.remove()
        finally:
            self._journal.close()

    def _free_names(self) -> Iterator[str]:
        # A name must never come back: a slow loader or saver would take it for the earlier tensor.
        # So only a save that has the folder to itself counts from 0.
        others = set(os.listdir(self._root)) - {self._journal.path.name}
        is_first = not any(n == format.PICKLE_FILE or n.endswith(JOURNAL_SUFFIX) for n in others)
        for number in itertools.count(0 if is_first else int.from_bytes(os.urandom(7), "big")):
            if not os.path.lexists(self._root / f"tensor_{number}"):
                yield f"tensor_{number}"

    def _store(self, values: np.ndarray) -> str:
        name, dtype = next(self._names), dtypes.from_numpy(values.dtype)
        dense = np.ascontiguousarray(values, format.on_disk(dtype))
        self._list([name])
        (self._root / name).mkdir()
        for file_name, content in [
            (format.VALUES_FILE, dense.ravel().view(np.uint8).data),
            (format.META_FILE, memoryview(format.meta_text(values.shape, dtype).encode())),
        ]:
            with (self._root / name / file_name).open("xb") as file:
                file.write(content)
                _sync(file)
        return name

    def _list(self, names: Iterable[str]) -> None:
        for name in names:
            self._listed.append(name)
            self._journal.file.write(f"{name}\n".encode())
        self._journal.file.flush()


def _sync(file: BinaryIO) -> None:
    file.flush()
    os.fsync(file.fileno())


def _clear_killed_saves(root: Path) -> None:
    for journal in abandoned(root / JOURNAL_NAME, JOURNAL_SUFFIX):
        with suppress(OSError):
            # The last line may be cut short.
            *lines, _ = journal.read_bytes().decode(errors="replace").split("\n")
            _remove_unused(root, filter(TENSOR_FOLDER.fullmatch, lines))
            journal.unlink()


def _remove_unused(root: Path, names: Iterable[str]) -> None:
    for name in set(names) - _in_use(root):
        folder = root / name
        # Anything else inside is the user's, and keeps the folder.
        with suppress(OSError):
            if not folder.is_symlink():
                (folder / format.VALUES_FILE).unlink(missing_ok=True)
                (folder / format.META_FILE).unlink(missing_ok=True)
                folder.rmdir()


def _in_use(root: Path) -> set[str]:
    """The tensor folders that the present pickle names."""
    if not (root / format.PICKLE_FILE).is_file():
        return set()
    try:
        with (root / format.PICKLE_FILE).open("rb") as file:
            graph = Graph(file)
        paths = [graph.fields(node).get("path") for node in graph.tensors]
    except ValueError:
        return set()
    return {path for path in paths if isinstance(path, str) and TENSOR_FOLDER.fullmatch(path)}
