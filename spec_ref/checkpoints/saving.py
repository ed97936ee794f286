"""flow.save. The new checkpoint takes the old one's place in one rename, once it is on disk."""

from __future__ import annotations

import io
import os
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from spec_ref.checkpoints import folders, format
from spec_ref.checkpoints.pickling import Pickler
from spec_ref.checkpoints.streams import write_all
from spec_ref.checkpoints.trees import mapped
from spec_ref.core import dtypes, ranks
from spec_ref.core.placement import Placement, broadcast
from spec_ref.core.tensor import Tensor
from spec_ref.drafts import drafted, naming
from spec_ref.nn import arguments


def save(
    obj: Any,
    path_or_buffer: str | os.PathLike[str] | BinaryIO,
    global_dst_rank: int | None = None,
    save_as_external_data: bool = False,
) -> None:
    """Save a state dict, or any dicts, lists and tuples of tensors, arrays and plain values.

    If this fails, a checkpoint that was at the path stays whole. Of several saves to one path at
    once, the last to finish is kept. Devices, gradients and ``requires_grad`` are not stored.

    Args:
        path_or_buffer: a path, or a binary stream.
        global_dst_rank: for global tensors: the one rank that writes. Every rank must call.
        save_as_external_data: write a folder, which OneFlow 0.9.0 reads too, and not one file.

    Raises:
        TypeError: for a value that would not be loaded as it was, such as a masked array.
        ValueError: if `obj` passes one of the limits of `load`.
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
        name = getattr(target, "name", None)
        with naming(name) if isinstance(name, (str, os.PathLike)) else nullcontext():
            write_all(target, whole.getbuffer())
            target.flush()
    elif as_folder:
        with naming(target):
            folders.write(
                Path(target).resolve(),
                lambda file, store: _dump(obj, file, lambda t: {"path": store(_values(t))}),
            )
    elif os.path.isdir(target):
        raise IsADirectoryError(
            f"{target} is a folder; pass save_as_external_data=True to write one"
        )
    else:
        with naming(target), drafted(Path(target)) as file:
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
    values = _values(tensor)
    # As in OneFlow, since a reader may have no NumPy type for it. `dtype` brings it back.
    data = values.astype(np.float32) if tensor.dtype is dtypes.bfloat16 else values
    return {"data": data, "dtype": tensor.dtype, "device": "cpu"}
