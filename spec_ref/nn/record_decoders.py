"""OFRecordRawDecoder and OFRecordBytesDecoder."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence

from spec_ref.core import dtypes
from spec_ref.core.creation import buffer_of
from spec_ref.core.dtypes import DType
from spec_ref.core.global_tensors import batchwise
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.limits import Limit
from spec_ref.nn import arguments
from spec_ref.nn.module import Module

RAW_DTYPES = (dtypes.float32, dtypes.float64, dtypes.int8, dtypes.uint8, dtypes.int32, dtypes.int64)
ROW_VALUES = Limit("a decoded record", 2**27, "values")
DECODED_BYTES = Limit("a decoded batch", 2**32, "bytes")


class OFRecordRawDecoder(Module):
    """Turns one feature of each record into a row of an ``(N, *shape)`` tensor.

    Values convert as in C: floats lose their fraction, integers wrap, and each byte of a bytes
    feature is one signed element.

    Args:
        blob_name: the feature.
        shape: of one record's values, whose count must match unless `truncate` is set.
        dtype: float32, float64, int8, uint8, int32 or int64.
        dim1_varying_length: accepted, but the count must still match.
        truncate: cut a long list, and pad a short one with zeros.
        auto_zero_padding: a deprecated name for `truncate`.
        name: deprecated, and without effect.
    """

    def __init__(
        self,
        blob_name: str,
        shape: Sequence[int],
        dtype: DType,
        dim1_varying_length: bool = False,
        truncate: bool = False,
        auto_zero_padding: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__()
        arguments.warn_if_named(name)
        if auto_zero_padding:
            warnings.warn("auto_zero_padding is deprecated; use truncate", stacklevel=2)
        self.blob_name = blob_name
        self.shape = shape
        self.dtype = dtype
        self.dim1_varying_length = dim1_varying_length
        self.truncate = truncate
        self.auto_zero_padding = auto_zero_padding

    def forward(self, input: Tensor) -> Tensor:
        """Decode a reader's batch. A ValueError names the feature and record that do not fit."""
        return batchwise(self._decoded, checked_batch(input, self.blob_name))

    def _decoded(self, batch: Tensor) -> Tensor:
        records, label = batch._values, f"the shape of {self.blob_name!r}"
        if not isinstance(self.shape, (tuple, list)):
            raise TypeError(f"{label} must be a tuple or a list, got {self.shape!r}")
        shape = tuple(arguments.integer(f"each length in {label}", n, low=0) for n in self.shape)
        if dtypes.checked(self.dtype) not in RAW_DTYPES:
            raise RuntimeError(
                f"{self.blob_name!r} cannot be {self.dtype}; use one of {RAW_DTYPES}"
            )
        # An empty axis does not excuse the others, which NumPy multiplies too.
        ROW_VALUES.check(math.prod(filter(None, shape)), label)
        DECODED_BYTES.check(len(batch) * math.prod(shape) * self.dtype.numpy.itemsize, label)
        truncate = bool(self.truncate or self.auto_zero_padding)
        rows = records.kernels.decode_raw(
            records.array, self.blob_name, shape, self.dtype.numpy, truncate
        )
        return Tensor._of(records.on_same_device(rows))


class OFRecordBytesDecoder(Module):
    """Turns a feature that holds one string into a tensor buffer of 1-D uint8 arrays.

    Args:
        blob_name: the feature.
        name: deprecated, and without effect.
    """

    def __init__(self, blob_name: str, name: str | None = None) -> None:
        super().__init__()
        arguments.warn_if_named(name)
        self.blob_name = blob_name

    def forward(self, input: Tensor) -> Tensor:
        """Decode a reader's batch. A ValueError names the feature and record that do not fit."""
        return batchwise(self._decoded, checked_batch(input, self.blob_name))

    def _decoded(self, batch: Tensor) -> Tensor:
        records = batch._values
        return buffer_of(
            records.kernels.decode_bytes(records.array, self.blob_name), records.device
        )


def checked_batch(batch: Tensor, blob_name: str) -> Tensor:
    if not isinstance(blob_name, str):
        raise TypeError(f"blob_name must be a str, got {blob_name!r}")
    if require_tensor(batch, "input").dtype is not dtypes.record or batch.ndim != 1:
        raise RuntimeError(
            f"a decoder takes a reader's batch, got {batch.dtype} of shape {tuple(batch.shape)}"
        )
    return batch
