"""Writing the pickle.

Python's own pickler can name a class only if it can import it, and these files name OneFlow's.
This one also refuses whatever `unpickling` would, so that all that is saved can be loaded.
"""

from __future__ import annotations

import pickle
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import numpy as np

from spec_ref.checkpoints import format
from spec_ref.core.dtypes import DType
from spec_ref.core.tensor import Tensor
from spec_ref.nn.parameter import Parameter

# NumPy 2 still reads these names, and NumPy 1 reads no others.
MULTIARRAY = "numpy.core.multiarray"


class Pickler:
    def __init__(self, file: BinaryIO, state_of: Callable[[Tensor], dict[str, Any]]) -> None:
        self._write, self._state_of = file.write, state_of
        # Each object is kept, so that no later one can have its id.
        self._memo: dict[int, tuple[int, object]] = {}

    def dump(self, value: object) -> None:
        self._write(pickle.PROTO + bytes([4]))
        self._value(value)
        self._write(pickle.STOP)

    def _value(self, value: Any) -> None:
        if id(value) in self._memo:
            self._write(pickle.LONG_BINGET + struct.pack("<I", self._memo[id(value)][0]))
        elif value is None or type(value) in (bool, int, float, str):
            # Without its header and stop. A string takes place 0 of the memo.
            self._write(pickle.dumps(value, 3)[2:-1])
        elif isinstance(value, (bytes, memoryview)):
            self._write(pickle.BINBYTES8 + struct.pack("<Q", len(value)))
            self._write(value)
        elif isinstance(value, tuple):
            self._marked(value, pickle.TUPLE)
        elif isinstance(value, list):
            self._write(pickle.EMPTY_LIST)
            self._remember(value)
            self._marked(value, pickle.APPENDS)
        elif isinstance(value, dict):
            self._dict(value)
        elif isinstance(value, Tensor):
            self._new(format.PARAMETER if isinstance(value, Parameter) else format.TENSOR)
            self._remember(value)
            self._build(self._state_of(value))
        elif isinstance(value, DType):
            self._new(format.DTYPE)
            self._build(format.element_type(value).code)
        elif isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biuf":
            self._numpy(value)
        else:
            hint = "; save its state_dict()" if hasattr(value, "state_dict") else ""
            raise TypeError(
                "a checkpoint holds tensors, real arrays, numbers, text, bytes, None, and dicts, "
                f"lists and tuples of those, but not this {type(value).__name__}{hint}"
            )

    def _dict(self, value: dict[Any, Any]) -> None:
        if isinstance(value, OrderedDict):
            self._name("collections", "OrderedDict")
            self._write(pickle.EMPTY_TUPLE + pickle.REDUCE)
        else:
            self._write(pickle.EMPTY_DICT)
        self._remember(value)
        self._marked((part for item in value.items() for part in item), pickle.SETITEMS)
        if isinstance(value, OrderedDict) and "_metadata" in vars(value):
            self._build({"_metadata": vars(value)["_metadata"]})

    def _numpy(self, value: np.ndarray | np.generic) -> None:
        dense = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
        if isinstance(value, np.generic):
            self._name(MULTIARRAY, "scalar")
            self._numpy_dtype(dense.dtype)
            self._value(dense.tobytes())
            self._write(pickle.TUPLE2 + pickle.REDUCE)
            return
        self._name(MULTIARRAY, "_reconstruct")
        self._name("numpy", "ndarray")
        self._values((0,), b"b")
        self._write(pickle.TUPLE3 + pickle.REDUCE)
        self._remember(value)
        self._write(pickle.MARK)
        self._values(1, dense.shape)
        self._numpy_dtype(dense.dtype)
        self._values(False, dense.reshape(-1).view(np.uint8).data)
        self._write(pickle.TUPLE + pickle.BUILD)

    def _numpy_dtype(self, dtype: np.dtype) -> None:
        self._name("numpy", "dtype")
        self._value((dtype.str[1:], False, True))
        self._write(pickle.REDUCE)
        self._build((3, dtype.str[0], None, None, None, -1, -1, 0))

    def _values(self, *values: object) -> None:
        for value in values:
            self._value(value)

    def _marked(self, values: Iterable[object], closing: bytes) -> None:
        self._write(pickle.MARK)
        self._values(*values)
        self._write(closing)

    def _name(self, module: str, name: str) -> None:
        self._write(pickle.GLOBAL + f"{module}\n{name}\n".encode())

    def _new(self, cls: tuple[str, str]) -> None:
        self._name(*cls)
        self._write(pickle.EMPTY_TUPLE + pickle.NEWOBJ)

    def _build(self, state: object) -> None:
        self._value(state)
        self._write(pickle.BUILD)

    def _remember(self, value: object) -> None:
        self._memo[id(value)] = len(self._memo) + 1, value
        self._write(pickle.LONG_BINPUT + struct.pack("<I", len(self._memo)))
