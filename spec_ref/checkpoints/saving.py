"""flow.save. The new checkpoint takes the old one's place in one rename, once it is on disk."""

from __future__ import annotations

import contextlib
import io
import itertools
import os
import pickletools
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from spec_ref.checkpoints import format
from spec_ref.checkpoints.pickling import Pickler
from spec_ref.checkpoints.trees import mapped
from spec_ref.core import ranks
from spec_ref.core.placement import Placement, broadcast
from spec_ref.core.tensor import Tensor
from spec_ref.drafts import drafted
from spec_ref.nn import arguments

TENSOR_FOLDER = re.compile(r"(global_)?tensor_\d+")


def save(
    obj: Any,
    path_or_buffer: str | os.PathLike[str] | BinaryIO,
    global_dst_rank: int | None = None,
    save_as_external_data: bool = False,
) -> None:
    """Save a state dict, or any dicts, lists and tuples of tensors, arrays and plain values.

    If this fails, a checkpoint that was at the path stays whole. Devices, gradients and
    ``requires_grad`` are not stored.

    Args:
        path_or_buffer: a path, or a binary stream.
        global_dst_rank: for global tensors: the one rank that writes. Every rank must call.
        save_as_external_data: write a folder, which OneFlow 0.9.0 reads too, and not one file.
    """
    if global_dst_rank is None:
        _write(obj, path_or_buffer, save_as_external_data)
        return
    world = ranks.world()
    rank = arguments.integer("global_dst_rank", global_dst_rank, low=0, high=world.size - 1)
    writer = Placement("cpu", [rank])
    local = mapped(obj, lambda t: t.to_global(writer, broadcast).to_local() if t.is_global else t)
    world.together(
        "save",
        lambda: (
            _write(local, path_or_buffer, save_as_external_data) if world.rank == rank else None
        ),
    )


def _write(obj: Any, target: Any, as_folder: bool) -> None:
    if not isinstance(target, (str, os.PathLike)):
        if as_folder or not hasattr(target, "write") or isinstance(target, io.TextIOBase):
            due = "a path" if as_folder else "a path or a binary stream"
            raise TypeError(f"save takes the object first and then {due}, got {target!r}")
        # A stream cannot be put back as it was, so it gets nothing until all is known to pickle.
        whole = io.BytesIO()
        _dump(obj, whole, _inline)
        target.write(whole.getbuffer())
        target.flush()
    elif as_folder:
        _write_folder(obj, Path(target).resolve())
    elif os.path.isdir(target):
        raise IsADirectoryError(
            f"{target} is a folder; pass save_as_external_data=True to write one"
        )
    else:
        with drafted(Path(target)) as file:
            _dump(obj, file, _inline)


def _dump(obj: Any, file: BinaryIO, state_of: Callable[[Tensor], dict[str, Any]]) -> None:
    # OneFlow 1.0.0 knows its single files by the second key.
    document = {"protocol_version": format.PROTOCOL_VERSION, "__oneflow__": None, "data": obj}
    Pickler(file, state_of).dump(document)


def _values(tensor: Tensor) -> np.ndarray:
    if tensor.is_global:
        raise RuntimeError("to save a global tensor, give global_dst_rank: the rank that writes")
    tensor._values.require_numeric("save")
    return tensor.numpy()


def _inline(tensor: Tensor) -> dict[str, Any]:
    return {"data": _values(tensor), "dtype": tensor.dtype, "device": "cpu"}


def _write_folder(obj: Any, root: Path) -> None:
    """New tensors go beside the old ones, which are removed once the pickle names the new."""
    if root.exists() and not root.is_dir():
        raise NotADirectoryError(f"{root} is a file, so a folder cannot be saved there")
    made = [] if root.exists() else [root]
    root.mkdir(parents=True, exist_ok=True)
    old = _tensor_folders(root)
    free = (
        p
        for n in itertools.count()
        if not os.path.lexists(p := root / f"tensor_{n}") and p not in old
    )

    def beside(tensor: Tensor) -> dict[str, Any]:
        values, folder = _values(tensor), next(free)
        folder.mkdir()
        made.append(folder)
        with drafted(folder / format.VALUES_FILE) as file:
            file.write(np.ascontiguousarray(values, format.on_disk(tensor.dtype)).reshape(-1).data)
        with drafted(folder / format.META_FILE) as file:
            file.write(format.meta_text(values.shape, tensor.dtype).encode())
        return {"path": folder.name}

    try:
        with drafted(root / format.PICKLE_FILE) as file:
            _dump(obj, file, beside)
    except BaseException:
        # An interrupt may come just after the rename.
        if not set(made) & _tensor_folders(root):
            for folder in made:
                shutil.rmtree(folder, ignore_errors=True)
        raise
    for folder in old:
        if not folder.is_symlink():
            with contextlib.suppress(OSError):
                (folder / format.VALUES_FILE).unlink()
                (folder / format.META_FILE).unlink()
                folder.rmdir()


def _tensor_folders(root: Path) -> set[Path]:
    """Those that the present pickle names. Anything else in the folder is the user's."""
    names = set()
    with (
        contextlib.suppress(OSError, ValueError, MemoryError, OverflowError),
        (root / format.PICKLE_FILE).open("rb") as file,
    ):
        names = {text for _, text, _ in pickletools.genops(file) if isinstance(text, str)}
    return {root / name for name in names if TENSOR_FOLDER.fullmatch(name)}
