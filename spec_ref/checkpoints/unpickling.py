"""Reading the pickle without running anything that it names.

Each name that is allowed stands for a note of what was asked for. Only afterwards are the notes
checked and turned into arrays and tensors, so not even NumPy's own unpickling sees the file.
"""

from __future__ import annotations

import io
import pickle
import pickletools
import re
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np

from spec_ref.checkpoints import format
from spec_ref.core.creation import tensor
from spec_ref.core.tensor import Tensor
from spec_ref.nn.parameter import Parameter

KINDS = {
    format.TENSOR: "tensor",
    format.PARAMETER: "parameter",
    format.DTYPE: "dtype",
    ("numpy", "dtype"): "numpy dtype",
    ("numpy", "ndarray"): "array class",
    **{
        (f"numpy.{core}.{module}", name): kind
        for core in ("core", "_core")
        for module, name, kind in [
            ("multiarray", "_reconstruct", "array"),
            ("multiarray", "scalar", "scalar"),
            ("numeric", "_frombuffer", "array in a buffer"),
        ]
    },
}
PLAIN = (type(None), bool, int, float, str, bytes, bytearray)


class _Note:
    kind: str
    arguments: tuple[Any, ...]
    state: Any = None

    def __new__(cls, *arguments: Any) -> _Note:
        note = super().__new__(cls)
        note.arguments = arguments
        return note

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        if (module, name) not in KINDS:
            raise ValueError(
                f"it names {module}.{name}, and loading that could run code. Only tensors and "
                "plain data are loaded; of a module, save the state_dict()"
            )
        return type("Note", (_Note,), {"kind": KINDS[module, name]})


def read(file: BinaryIO, values_at: Callable[[Any], np.ndarray]) -> Any:
    """What was saved. `values_at` gives the array of a tensor that is stored beside the pickle."""
    if not file.seekable():
        file = io.BytesIO(file.read())
    start = file.tell()
    _inspect(file)
    file.seek(start)
    try:
        document = _Builder(values_at).built(_Unpickler(file).load())
    except (ValueError, OSError, MemoryError):
        raise
    except Exception as error:
        raise ValueError(f"its pickle is damaged: {type(error).__name__}: {error}") from None
    if not isinstance(document, dict) or not document.keys() >= {"protocol_version", "data"}:
        raise ValueError("it is a pickle, but not one that flow.save wrote")
    if (version := document["protocol_version"]) != format.PROTOCOL_VERSION:
        raise ValueError(
            f"it has protocol_version {version}; only {format.PROTOCOL_VERSION} is known"
        )
    return document["data"]


def _inspect(file: BinaryIO) -> None:
    """Refuse what would get past `find_class`, or have the unpickler take memory on trust."""
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
            if opcode.name.startswith("EXT") or ("PUT" in opcode.name and (argument or 0) > count):
                raise ValueError(f"it has an unusual {opcode.name}")
    except (ValueError, MemoryError, OverflowError) as error:
        raise ValueError(
            f"it is cut short, damaged, or in another format such as PyTorch's: {error}"
        ) from None


class _Builder:
    def __init__(self, values_at: Callable[[Any], np.ndarray]) -> None:
        self._values_at = values_at
        # By id, so that tied tensors stay one object.
        self._done: dict[int, Any] = {}

    def built(self, value: Any) -> Any:
        if type(value) in PLAIN:
            return value
        if id(value) in self._done:
            return self._done[id(value)]
        kind = type(value)
        result: Any
        if kind in (dict, OrderedDict):
            result = self._done[id(value)] = kind()
            result.update((self.built(key), self.built(item)) for key, item in kind.items(value))
            if kind is OrderedDict and "_metadata" in vars(value):
                result._metadata = self.built(vars(value)["_metadata"])
        elif kind is list:
            result = self._done[id(value)] = []
            result.extend(map(self.built, value))
        elif kind in (tuple, set, frozenset):
            result = self._done[id(value)] = kind(map(self.built, value))
        elif isinstance(value, _Note):
            result = self._done[id(value)] = self._from_note(value)
        else:
            raise ValueError(f"it holds a {kind.__name__} where data is due")
        return result

    def _from_note(self, note: _Note) -> Any:
        match note.kind, note.arguments, note.state:
            case "tensor", (), dict(state):
                return self._tensor(state)
            case "parameter", (), dict(state):
                return Parameter(self._tensor(state))
            case "dtype", (), int(code):
                return format.element_type(code).dtype
            case "numpy dtype", (str(code), *_), (_, "<" | ">" | "|" | "=" as order, *_):
                if not re.fullmatch(r"[biuf]\d+", code):
                    raise ValueError(f"it holds an array of {code!r}, which is not of real numbers")
                return np.dtype(order + code)
            case "array", _, (1, shape, dtype, is_fortran, data):
                return self._array(data, dtype, shape, "F" if is_fortran else "C")
            case "array in a buffer", (data, dtype, shape, order), None:
                return self._array(data, dtype, shape, order)
            case "scalar", (dtype, data), None:
                return self._array(data, dtype, (), "C")[()]
        raise ValueError(f"it holds a malformed {note.kind}")

    def _array(self, data: Any, described: Any, shape: Any, order: Any) -> np.ndarray:
        dtype = self.built(described)
        if not isinstance(dtype, np.dtype) or type(data) not in (bytes, bytearray):
            raise ValueError("it holds a malformed array")
        return (
            np.frombuffer(data, dtype).reshape(shape, order=order).astype(dtype.newbyteorder("="))
        )

    def _tensor(self, state: dict[str, Any]) -> Tensor:
        if "path" in state:
            return tensor(self._values_at(state["path"]))
        values = self.built(state["data"])
        if not isinstance(values, (np.ndarray, np.generic)):
            raise ValueError(f"a tensor holds a {type(values).__name__}, not an array")
        return tensor(values, self.built(state["dtype"]))
