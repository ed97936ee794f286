"""Each kernel that a library exports, as a method of its device."""

from __future__ import annotations

import weakref
from ctypes import c_char_p, c_int32
from pathlib import Path
from typing import Any

import numpy as np

from spec_ref.backend import ALL_FLOAT_DTYPES, PRECISIONS
from spec_ref.c_sdk import abi, results
from spec_ref.c_sdk.library import Entry, LibraryMemory
from spec_ref.kernels.arrays import from_channels_last_order
from spec_ref.kernels.device_array import DeviceArray
from spec_ref.kernels.operators import OPERATORS, Kernel, Operator
from spec_ref.kernels.protocol import UnsupportedOperator

_FLOATING = sum(abi.DTYPE_FLAGS[name] for name in ALL_FLOAT_DTYPES)


class LibraryKernels(LibraryMemory):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        declared = self._entry("features", c_char_p, returns=c_int32) or (lambda name: 0)
        self.dtypes: dict[str, list[str]] = {}
        self.precisions: dict[str, set[str]] = {}
        channels_last = []
        for operator in OPERATORS.values():
            for kernel in operator.kernels:
                parameters = abi.parameters(operator, kernel)
                types = (slot.ctype for each in parameters.values() for slot in each.slots)
                if (entry := self._entry(kernel.name, *types)) is None:
                    continue
                features = declared(kernel.name.encode()) | abi.DTYPE_FLAGS["float32"]
                method = self._method(operator, kernel, entry, parameters, features)
                setattr(self, kernel.name, method)
                if features & abi.CHANNELS_LAST:
                    channels_last.append(kernel.name)
                for precision in PRECISIONS.get(operator.name, ()):
                    if features & abi.PRECISION_FLAGS[precision]:
                        self.precisions.setdefault(operator.name, set()).add(precision)
                if kernel is operator.forward:
                    names = (name for name in ALL_FLOAT_DTYPES if features & abi.DTYPE_FLAGS[name])
                    self.dtypes[operator.name] = list(names)
        self.channels_last = tuple(channels_last)

    def _unsupported(self, kernel: str) -> UnsupportedOperator:
        return UnsupportedOperator(f"the C library has no {abi.PREFIX}{kernel}")

    def _method(
        self,
        operator: Operator,
        kernel: Kernel,
        entry: Entry,
        parameters: dict[str, abi.Passing],
        features: int,
    ) -> Entry:
        symbol, names = abi.PREFIX + kernel.name, abi.result_names(operator, kernel)
        saves = operator.saves and kernel is operator.forward

        def method(*arguments: Any, **named: Any) -> Any:
            given = dict(zip(kernel.parameters, arguments, strict=False), **named)
            first = given[kernel.parameters[0]]
            due = results.described(operator, kernel, given)
            # C would read or write an undeclared dtype as one of another size.
            for each in (first.dtype, *(dtype for _, dtype in filter(None, due))):
                if abi.dtype_flag(each) & _FLOATING & ~features:
                    raise UnsupportedOperator(f"ofc_features does not give {kernel.name} {each}")

            outputs = [each and self._result(*each, first) for each in due]
            values = given | dict(zip(names, outputs, strict=True))
            if saves:
                values["saved"] = saved = abi.Saved()
            status = entry(*(v for n, how in parameters.items() for v in how.convert(values[n])))
            if saves and saved.memory:
                weakref.finalize(saved, self.free, saved.memory).atexit = False
            if status == abi.UNSUPPORTED:
                raise UnsupportedOperator(f"{symbol} returned OFC_UNSUPPORTED")
            self._check(kernel.name, status)
            result = outputs[0] if len(outputs) == 1 else tuple(outputs)
            return (result, saved) if saves else result

        return method

    def _result(self, shape: tuple[int, ...], dtype: np.dtype, like: DeviceArray) -> DeviceArray:
        """In the layout of the kernel's first argument, if it has as many axes."""
        device = like.allocation.device
        if like.flags.c_contiguous or len(shape) != like.ndim:
            return self.empty(shape, dtype, device)
        return from_channels_last_order(self.empty((shape[0], *shape[2:], shape[1]), dtype, device))
