"""flow.load."""

from __future__ import annotations

import math
import os
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO, NoReturn

import numpy as np

from spec_ref.checkpoints import format, unpickling
from spec_ref.checkpoints.parsing import brief
from spec_ref.checkpoints.trees import mapped
from spec_ref.core import dtypes, ranks
from spec_ref.core.creation import tensor
from spec_ref.core.placement import Placement, broadcast
from spec_ref.core.tensor import Tensor
from spec_ref.file_locks import locked
from spec_ref.nn import arguments

# Marks the oldest layout: no pickle, and a subfolder for each key.
SNAPSHOT_MARK = "snapshot_done"
META_BYTES = 2**16
NAME_LENGTH = 255
ATTEMPTS = 100


class MissingCheckpoint(FileNotFoundError, ValueError):
    """OneFlow raises ValueError for this, and other libraries FileNotFoundError."""


def load(
    path: str | os.PathLike[str] | BinaryIO,
    global_src_rank: int | None = None,
    map_location: Any = None,
    *,
    support_pytorch_format: bool = True,
) -> Any:
    """Load what `save`, or OneFlow's, wrote. It runs no code and reads nothing outside `path`.

    Args:
        path: a file, a folder or a binary stream.
        global_src_rank: only this rank reads. Every rank must call, and gets global tensors that
            are placed on that one.
        map_location: a device, a placement, or ``function(tensor, None)`` that moves each tensor.
            Without it they are on the CPU.
        support_pytorch_format: without effect; PyTorch's files are not read.

    Raises:
        ValueError: naming the checkpoint and the fault, if it is missing, damaged, past a limit,
            or holds more than tensors and plain data.
    """
    loaded = _read(path) if global_src_rank is None else _read_on(global_src_rank, path)
    return loaded if map_location is None else mapped(loaded, lambda t: _moved(t, map_location))


def _read(source: Any) -> Any:
    is_path = isinstance(source, (str, os.PathLike))
    if not is_path and not isinstance(getattr(source, "read", str)(0), bytes):
        raise TypeError(f"a checkpoint is a path or a binary stream, got {source!r}")
    if is_path and not os.path.exists(source):
        raise MissingCheckpoint(f"there is no checkpoint at {os.fspath(source)}")
    try:
        if not is_path:
            return unpickling.read(source, _no_folder)
        if os.path.isdir(source):
            return _Folder(source).read()
        with open(source, "rb") as file:
            return unpickling.read(file, _no_folder)
    except ValueError as problem:
        name = os.fspath(source) if is_path else getattr(source, "name", "the stream")
        raise ValueError(f"cannot load {name}: {problem}") from None


def _no_folder(name: object) -> NoReturn:
    raise ValueError("its tensors are stored beside it; load the folder that holds it")


class _Folder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._root = Path(path).resolve()

    def read(self) -> Any:
        names = sorted(os.listdir(self._root))
        if format.PICKLE_FILE not in names and SNAPSHOT_MARK in names:
            keys = (name for name in names if (self._root / name / format.META_FILE).exists())
            return {key: tensor(self._values(key)) for key in keys}
        for attempt in range(ATTEMPTS):
            # The lock holds saves off. It is taken only once one has got in the way, since loads
            # that overlap would otherwise hold them off for good.
            with (
                locked(self._root, shared=True) if attempt else nullcontext(),
                self._open(format.PICKLE_FILE) as file,
            ):
                opened = os.fstat(file.fileno())
                try:
                    return unpickling.read(file, self._values)
                except (ValueError, OSError):
                    # A save removes the tensors of the pickle that it replaces.
                    if os.path.samestat(opened, (self._root / format.PICKLE_FILE).stat()):
                        raise
        raise ValueError(f"it was replaced during each of {ATTEMPTS} attempts to read it")

    def _open(self, *names: str) -> BinaryIO:
        path, shown = Path(os.path.realpath(self._root.joinpath(*names))), "/".join(names)
        if not path.is_relative_to(self._root):
            raise ValueError(f"{shown} is a link that leads out of the checkpoint")
        if not path.is_file():
            raise ValueError(f"it has no file {shown}")
        return path.open("rb")

    def _values(self, name: str) -> np.ndarray:
        if name in ("", ".", "..") or len(name) > NAME_LENGTH or {*name} & {"/", "\\", ":", "\0"}:
            raise ValueError(f"a tensor's path must be one plain name inside it, got {brief(name)}")
        with self._open(name, format.META_FILE) as file:
            text = file.read(META_BYTES).decode(errors="replace")
        try:
            shape, dtype = format.parse_meta(text)
        except ValueError as problem:
            raise ValueError(f"in {name}/{format.META_FILE}, {problem}") from None
        with self._open(name, format.VALUES_FILE) as file:
            size, due = os.fstat(file.fileno()).st_size, math.prod(shape) * dtype.numpy.itemsize
            if dtype is dtypes.bfloat16 and size == 2 * due:  # OneFlow writes it as float32.
                wide = np.fromfile(file, format.on_disk(dtypes.float32))
                return wide.reshape(shape).astype(dtype.numpy)
            if size != due:
                raise ValueError(
                    f"{name}/{format.VALUES_FILE} has {size} bytes, "
                    f"but shape {shape} of {dtype} needs {due}"
                )
            return np.fromfile(file, format.on_disk(dtype)).reshape(shape)


def _read_on(rank: int, source: Any) -> Any:
    world = ranks.world()
    rank = arguments.integer("global_src_rank", rank, low=0, high=world.size - 1)
    loaded = world.together("load", lambda: _read(source) if world.rank == rank else None)
    # The others get the same structure with empty tensors, which to_global passes over.
    outline = world.gather("load", mapped(loaded, lambda t: tensor([], t.dtype)))[rank]
    placement = Placement("cpu", [rank])
    own = loaded if world.rank == rank else outline
    return mapped(own, lambda t: t.to_global(placement, broadcast))


def _moved(loaded: Tensor, location: Any) -> Tensor:
    if isinstance(location, Placement):
        return loaded.to_global(location, [broadcast] * location.ranks.ndim)
    if callable(location):
        moved = location(loaded, None)
        return loaded if moved is None else moved
    return loaded.to(device=location)
