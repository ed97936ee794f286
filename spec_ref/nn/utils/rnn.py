"""``flow.nn.utils.rnn``: batches of sequences that differ in length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spec_ref.core import dtypes
from spec_ref.core.creation import tensor
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.core.values import Values
from spec_ref.functions import gathering
from spec_ref.functions.copies import cat
from spec_ref.nn import arguments

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
]


class PackedSequence:
    """Sequences without their padding. As in OneFlow it is a plain object, and not a tuple.

    Args:
        data: the first step of each sequence, then the second of each that has one, and so on.
            Within a step, the longest sequence comes first.
        batch_sizes: how many sequences have each step, as int64 on the CPU.
        sorted_indices: the place in the batch of the longest, the next and so on. None if the
            batch was in that order already.
        unsorted_indices: the inverse of that order. It is worked out if it is left out.
    """

    def __init__(
        self,
        data: Any,
        batch_sizes: Tensor | None = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> None:
        if batch_sizes is None:
            if not (isinstance(data, (tuple, list)) and len(data) == 2):
                raise TypeError("a PackedSequence needs data and batch_sizes; see pack_sequence")
            data, batch_sizes = data
        self.data = require_tensor(data, "data")
        self.batch_sizes = require_tensor(batch_sizes, "batch_sizes")
        if (device := self.batch_sizes.device).type != "cpu":
            raise ValueError(f"batch_sizes must be on the CPU, not on {device}")
        if unsorted_indices is None and sorted_indices is not None:
            order = gathering.indices_on_host(require_tensor(sorted_indices, "sorted_indices"))
            unsorted_indices = gathering.on_device_of(sorted_indices, np.argsort(order))
        self.sorted_indices, self.unsorted_indices = sorted_indices, unsorted_indices

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """Convert `data` as `Tensor.to` does. The two orders follow it to its device."""
        if (data := self.data.to(*args, **kwargs)) is self.data:
            return self
        orders = (self.sorted_indices, self.unsorted_indices)
        moved = (None if order is None else order.to(data._values.device) for order in orders)
        return PackedSequence(data, self.batch_sizes, *moved)

    def cpu(self) -> PackedSequence:
        return self.to("cpu")

    def cuda(self, device: Any = None) -> PackedSequence:
        return self.to("cuda" if device is None else device)

    def half(self) -> PackedSequence:
        return self.to(dtypes.float16)

    def float(self) -> PackedSequence:
        return self.to(dtypes.float32)

    def double(self) -> PackedSequence:
        return self.to(dtypes.float64)

    def long(self) -> PackedSequence:
        return self.to(dtypes.int64)

    def int(self) -> PackedSequence:
        return self.to(dtypes.int32)

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda


def step_sizes(sequence: PackedSequence) -> list[int]:
    """Its `batch_sizes`, once they are found to fit its data."""
    sizes, rows = arguments.whole_numbers("batch_sizes", sequence.batch_sizes), sequence.data.shape
    is_falling = sizes.ndim == 1 and sizes.size and sizes[-1] > 0 and (np.diff(sizes) <= 0).all()
    if not is_falling or rows[:1] != (sizes.sum(),):
        raise RuntimeError(
            "batch_sizes must be positive, never rise, and add up to the rows of the data; "
            f"got {sizes} for data of {tuple(rows)}"
        )
    return sizes.tolist()


def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Leave out the padding of ``(T, N, ...)``, or with `batch_first` of ``(N, T, ...)``.

    Args:
        lengths: a tensor or a list with one for each sequence, from 1 to ``T``.
        enforce_sorted: the lengths must not rise. Otherwise the sequences are sorted here.

    >>> import spec_ref as flow
    >>> packed = flow.nn.utils.rnn.pack_padded_sequence(flow.tensor([[1, 2], [3, 0]]), [2, 1])
    >>> packed.data.tolist(), packed.batch_sizes.tolist()
    ([1, 2, 3], [2, 1])
    """
    if require_tensor(input, "input").ndim < 2 or input.numel() == 0:
        raise RuntimeError(f"input needs steps and sequences to pack, got {tuple(input.shape)}")
    x = input.transpose(0, 1) if batch_first else input
    (steps, batch), counts = x.shape[:2], arguments.whole_numbers("lengths", lengths)
    if counts.shape != (batch,) or counts.min() < 1 or counts.max() > steps:
        raise RuntimeError(
            f"lengths needs one from 1 to {steps} for each of {batch} sequences, got {counts}"
        )
    order = np.argsort(-counts, kind="stable")
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise RuntimeError(f"lengths must not rise, got {counts}; or give enforce_sorted=False")
    is_present = np.arange(counts.max())[:, None] < counts[order]
    step, place = np.nonzero(is_present)
    data, sizes = x[step, order[place]], tensor(is_present.sum(1), dtypes.int64)
    if enforce_sorted:
        return PackedSequence(data, sizes)
    return PackedSequence(data, sizes, gathering.on_device_of(input, order))


def _padded(parts: Sequence[Tensor], rows: np.ndarray, padding_value: float) -> Tensor:
    """These rows of the parts end to end. Row -1 is the padding."""
    first, value = parts[0], arguments.real("padding_value", padding_value)
    padding = Values.full((1, *first.shape[1:]), value, first.dtype, first._values.device)
    return cat([*parts, first._copies_of(padding)])[rows]


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The padded batch in its first order, and the lengths. Those are float32, as in OneFlow.

    `total_length` pads it beyond its longest sequence.
    """
    if not isinstance(sequence, PackedSequence):
        raise TypeError(f"sequence must be a PackedSequence, got {type(sequence).__name__}")
    sizes = step_sizes(sequence)
    if total_length is not None:
        sizes += [0] * (arguments.integer("total_length", total_length, len(sizes)) - len(sizes))
    is_present = np.arange(sizes[0]) < np.array(sizes)[:, None]
    rows = np.full(is_present.shape, -1)
    rows[is_present] = np.arange(sum(sizes))
    if sequence.unsorted_indices is not None:
        rows = rows[:, gathering.indices_on_host(sequence.unsorted_indices)]
    padded = _padded([sequence.data], rows.T if batch_first else rows, padding_value)
    return padded, tensor((rows >= 0).sum(0), dtypes.float32)


def pad_sequence(
    sequences: Tensor | Sequence[Tensor], batch_first: bool = False, padding_value: float = 0.0
) -> Tensor:
    """Tensors of ``(length, ...)`` as one of ``(T, N, ...)``, in the dtype of the first.

    >>> import spec_ref as flow
    >>> flow.nn.utils.rnn.pad_sequence([flow.tensor([1, 2]), flow.tensor([3])], True).tolist()
    [[1, 2], [3, 0]]
    """
    parts = [require_tensor(part, "each sequence") for part in sequences]
    if not parts or any(part.ndim == 0 or part.shape[1:] != parts[0].shape[1:] for part in parts):
        raise RuntimeError(
            "pad_sequence needs one or more tensors that differ only in their first length, "
            f"got the shapes {[tuple(part.shape) for part in parts]}"
        )
    lengths = np.array([len(part) for part in parts])
    is_present = np.arange(lengths.max()) < lengths[:, None]
    rows = np.full(is_present.shape, -1)
    rows[is_present] = np.arange(lengths.sum())
    parts = [part.to(parts[0].dtype) for part in parts]
    return _padded(parts, rows if batch_first else rows.T, padding_value)


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    """`pad_sequence`, and then `pack_padded_sequence`."""
    padded = pad_sequence(sequences)
    return pack_padded_sequence(padded, list(map(len, sequences)), enforce_sorted=enforce_sorted)
