"""The device ``"cpu"``: NumPy arrays and the oracle's own functions."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref.kernels import dlpack, record_decoding
from spec_ref.kernels.protocol import DeviceKernels
from spec_ref.kernels.record_stream import PartCycle, RecordStream


class HostMemory(DeviceKernels[Any]):
    """Transfers for any device whose arrays are NumPy's. It has no operators."""

    uses_host_memory = True

    def from_host(self, values: np.ndarray, index: int) -> np.ndarray:
        return values

    def to_host(self, array: np.ndarray) -> np.ndarray:
        return array

    def copy_into(self, destination: np.ndarray, source: np.ndarray) -> None:
        destination[...] = source

    def adopt(self, foreign: Any) -> np.ndarray:
        return foreign.view() if isinstance(foreign, np.ndarray) else dlpack.array_of(foreign)


class OracleKernels(HostMemory):
    """Each operator adds its formula to this class as a method."""

    reads_records = True

    def open_records(self, parts: PartCycle, window: int, seed: int) -> RecordStream:
        return RecordStream(parts, window, seed)

    def decode_raw(
        self,
        records: np.ndarray,
        name: str,
        shape: tuple[int, ...],
        dtype: np.dtype,
        truncate: bool,
    ) -> np.ndarray:
        return record_decoding.decode_raw(list(records), name, shape, dtype, truncate)

    def decode_bytes(self, records: np.ndarray, name: str) -> list[np.ndarray]:
        return [record_decoding.decode_bytes(record, name) for record in records]
