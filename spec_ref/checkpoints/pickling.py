"""Writing the pickle.

Python's own pickler can name a class only if it can import it, and these files name OneFlow's.
This one also refuses whatever `unpickling` would refuse or change.
"""

from __future__ import annotations

import itertools
import pickle
import struct
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import Any, BinaryIO

import numpy as np

from spec_ref.checkpoints import format, storable
from spec_ref.checkpoints.keys import KeyBudget
from spec_ref.checkpoints.trees import Steps, walk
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
        # Each string takes place 0 of the memo.
        self._places = itertools.count(1)
        self._keys = KeyBudget()

    def dump(self, document: dict[str, Any]) -> None:
        self._write(pickle.PROTO + bytes([4]))
        walk(document, self._container)
        self._write(pickle.STOP)

    def _container(self, value: Any) -> Steps:
        if self._recalled(value):
            return
        storable.check(value)
        if isinstance(value, tuple):
            yield from self._marked(value, pickle.TUPLE)
            self._remember(value)
        elif isinstance(value, list):
            self._write(pickle.EMPTY_LIST)
            self._remember(value)
            yield from self._marked(value, pickle.APPENDS)
        else:
            yield from self._dict(value)

    def _dict(self, value: dict[Any, Any]) -> Steps:
        if isinstance(value, OrderedDict):
            self._name("collections", "OrderedDict")
            self._write(pickle.EMPTY_TUPLE + pickle.REDUCE)
        else:
            self._write(pickle.EMPTY_DICT)
        self._remember(value)
        yield from self._marked((part for item in value.items() for part in item), pickle.SETITEMS)
        self._keys.admit(value.keys())
        if isinstance(value, OrderedDict) and "_metadata" in vars(value):
            self._write(pickle.EMPTY_DICT)
            yield from self._marked(("_metadata", vars(value)["_metadata"]), pickle.SETITEMS)
            self._write(pickle.BUILD)

    def _marked(self, values: Iterable[object], closing: bytes) -> Steps:
        self._write(pickle.MARK)
        for value in values:
            if type(value) in storable.SCALARS:
                self._part(value)
            elif isinstance(value, (tuple, list, dict)):
                yield value
            elif not self._recalled(value):
                storable.check(value)
                self._part(value)
                if isinstance(value, (Tensor, np.ndarray)):
                    self._remember(value)
        self._write(closing)

    def _part(self, value: Any) -> None:
        """A checked value that holds none of the user's, or a piece of the description of one."""
        if type(value) in storable.SCALARS:
            # Without its header and stop.
            self._write(pickle.dumps(value, 3)[2:-1])
        elif isinstance(value, (bytes, memoryview)):
            self._write(pickle.BINBYTES8 + struct.pack("<Q", memoryview(value).nbytes))
            self._write(value)
        elif isinstance(value, tuple):
            self._write(pickle.MARK)
            self._parts(*value)
            self._write(pickle.TUPLE)
        elif isinstance(value, Tensor):
            self._new(format.PARAMETER if isinstance(value, Parameter) else format.TENSOR)
            self._write(pickle.EMPTY_DICT + pickle.MARK)
            for item in self._state_of(value).items():
                self._parts(*item)
            self._write(pickle.SETITEMS + pickle.BUILD)
        elif isinstance(value, DType):
            self._new(format.DTYPE)
            self._build(format.element_type(value).code)
        else:
            self._numpy(value)

    def _numpy(self, value: np.ndarray | np.generic) -> None:
        dense = np.asarray(value, value.dtype.newbyteorder("<"), order="C")
        if isinstance(value, np.generic):
            self._name(MULTIARRAY, "scalar")
            self._numpy_dtype(dense.dtype)
            self._part(dense.tobytes())
            self._write(pickle.TUPLE2 + pickle.REDUCE)
            return
        self._name(MULTIARRAY, "_reconstruct")
        self._name("numpy", "ndarray")
        self._parts((0,), b"b")
        self._write(pickle.TUPLE3 + pickle.REDUCE + pickle.MARK)
        self._parts(1, dense.shape)
        self._numpy_dtype(dense.dtype)
        self._parts(False, dense.ravel().view(np.uint8).data)
        self._write(pickle.TUPLE + pickle.BUILD)

    def _numpy_dtype(self, dtype: np.dtype) -> None:
        self._name("numpy", "dtype")
        self._part((dtype.str[1:], False, True))
        self._write(pickle.REDUCE)
        self._build((3, dtype.str[0], None, None, None, -1, -1, 0))

    def _parts(self, *values: object) -> None:
        for value in values:
            self._part(value)

    def _name(self, module: str, name: str) -> None:
        self._write(pickle.GLOBAL + f"{module}\n{name}\n".encode())

    def _new(self, cls: tuple[str, str]) -> None:
        self._name(*cls)
        self._write(pickle.EMPTY_TUPLE + pickle.NEWOBJ)

    def _build(self, state: object) -> None:
        self._part(state)
        self._write(pickle.BUILD)

    def _remember(self, value: object) -> None:
        place = next(self._places)
        self._memo[id(value)] = place, value
        self._write(pickle.LONG_BINPUT + struct.pack("<I", place))

    def _recalled(self, value: object) -> bool:
        if id(value) in self._memo:
            self._write(pickle.LONG_BINGET + struct.pack("<I", self._memo[id(value)][0]))
        return id(value) in self._memo
