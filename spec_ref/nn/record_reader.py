"""OFRecordReader."""

from __future__ import annotations

import os
from typing import Any

from spec_ref.core import dtypes
from spec_ref.core.devices import CPU, Device, DeviceLike, as_device, ready_kernels
from spec_ref.core.placement import Layout, Placement, Sbp
from spec_ref.core.tensor import Tensor
from spec_ref.core.values import Values
from spec_ref.kernels.record_stream import PartCycle
from spec_ref.nn import arguments
from spec_ref.nn.module import Module


class OFRecordReader(Module):
    """Reads batches from OFRecord part files, as one stream that starts again at its end.

    Every batch is full, and may cross parts and epochs. No file is touched before the first call,
    which also fixes the settings. A copy or pickle goes on from the same place.

    Args:
        ofrecord_dir: the folder of the parts.
        batch_size: records per call.
        data_part_num: how many parts to read, numbered from 0. Empty ones are passed over.
        part_name_prefix: what stands before a part's number in its name.
        part_name_suffix_length: pad the number with zeros to this many digits.
        random_shuffle: draw each record at random from a buffer, which the stream refills. An
            epoch is then not a permutation.
        shuffle_buffer_size: how many records that buffer holds.
        shuffle_after_epoch: read the parts in a new order in each epoch after the first. Those
            orders do not depend on `random_seed`.
        random_seed: seeds the buffer's draws by its low 32 bits; -1 and None take fresh entropy.
        device: the CPU, or a device with record kernels, such as ``"numba"``.
        placement, sbp: instead of `device`, to give a global tensor.
        name: deprecated, and without effect.
    """

    def __init__(
        self,
        ofrecord_dir: str | os.PathLike[str],
        batch_size: int = 1,
        data_part_num: int = 1,
        part_name_prefix: str = "part-",
        part_name_suffix_length: int = -1,
        random_shuffle: bool = False,
        shuffle_buffer_size: int = 1024,
        shuffle_after_epoch: bool = False,
        random_seed: int | None = -1,
        device: DeviceLike | None = None,
        placement: Placement | None = None,
        sbp: Sbp | list[Sbp] | tuple[Sbp, ...] | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        arguments.warn_if_named(name)
        self.ofrecord_dir = ofrecord_dir
        self.batch_size = batch_size
        self.data_part_num = data_part_num
        self.part_name_prefix = part_name_prefix
        self.part_name_suffix_length = part_name_suffix_length
        self.random_shuffle = random_shuffle
        self.shuffle_buffer_size = shuffle_buffer_size
        self.shuffle_after_epoch = shuffle_after_epoch
        self.seed = -1 if random_seed is None else random_seed
        self.device = CPU if device is None and placement is None else device
        self.placement = placement
        self.sbp = _checked_sbp(device, placement, sbp)
        self._stream: Any = None
        self._first_batch_size = 0

    def forward(self) -> Tensor:
        """The next ``batch_size`` records, as a tensor of ``flow.record`` for a decoder.

        Raises:
            FileNotFoundError: at the first call, if a part is missing.
            ValueError: with the file and byte offset, once the stream reaches damage. No record
                is lost: after a repair, the next call goes on from there.
        """
        size = arguments.integer("batch_size", self.batch_size, low=0)
        layout = self._output_layout()
        if self._stream is None:
            self._source = Device(self.placement.type) if self.placement else as_device(self.device)
            self._stream, self._first_batch_size = self._open(), size
        if size != self._first_batch_size:
            raise ValueError(
                f"batch_size was {self._first_batch_size} at the first call; it cannot be {size}"
            )
        return Tensor._of(
            Values(self._stream.next_batch(size), self._source, dtypes.record), layout
        )

    def _output_layout(self) -> Layout | None:
        if self.placement is None:
            return None
        if any(s.kind == "partial_sum" or s.dim for s in self.sbp or ()):
            raise ValueError(f"a batch of records takes split(0) or broadcast, got {self.sbp}")
        return Layout.checked(self.placement, self.sbp, ndim=1)

    def _open(self) -> Any:
        kernels = ready_kernels(self._source)
        if not kernels.reads_records:
            raise RuntimeError(f"records cannot be read on {self._source}; read them on the CPU")
        if not isinstance(self.ofrecord_dir, (str, os.PathLike)):
            raise TypeError(f"ofrecord_dir must be a str or a path, got {self.ofrecord_dir!r}")
        if not isinstance(self.part_name_prefix, str):
            raise TypeError(f"part_name_prefix must be a str, got {self.part_name_prefix!r}")
        count = arguments.integer("data_part_num", self.data_part_num, low=1)
        digits = arguments.integer("part_name_suffix_length", self.part_name_suffix_length)
        window = 1
        if self.random_shuffle:
            window = arguments.integer("shuffle_buffer_size", self.shuffle_buffer_size, low=1)
        seed = arguments.integer("random_seed", self.seed)
        names = (self.part_name_prefix + str(part).zfill(digits) for part in range(count))
        paths = [os.path.join(self.ofrecord_dir, name) for name in names]
        parts = PartCycle(paths, bool(self.shuffle_after_epoch))
        return kernels.open_records(parts, window, None if seed == -1 else seed & 0xFFFF_FFFF)


def _checked_sbp(device: object, placement: Any, sbp: Any) -> tuple[Sbp, ...] | None:
    # OneFlow asserts these (python/oneflow/nn/modules/dataset.py), so callers catch that type.
    if (placement is None) != (sbp is None):
        raise AssertionError("placement and sbp must be given together")
    if placement is None:
        return None
    if device is not None:
        raise AssertionError("give a device or a placement, not both")
    if not isinstance(placement, Placement):
        raise TypeError(f"placement must be a flow.placement, got {placement!r}")
    entries = tuple(sbp) if isinstance(sbp, (list, tuple)) else (sbp,)
    if len(entries) != placement.ranks.ndim or not all(isinstance(s, Sbp) for s in entries):
        raise AssertionError(f"{placement} needs one sbp for each of its axes, got {sbp!r}")
    return entries
