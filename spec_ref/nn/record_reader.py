"""OFRecordReader."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any

from spec_ref.core import dtypes, ranks
from spec_ref.core.devices import CPU, Device, DeviceLike, as_device, ready_kernels
from spec_ref.core.placement import Layout, Placement
from spec_ref.core.tensor import Tensor
from spec_ref.core.values import Values
from spec_ref.kernels.record_stream import PartCycle
from spec_ref.kernels.shares import share
from spec_ref.limits import Limit
from spec_ref.nn import arguments, sources
from spec_ref.nn.stateful import StatefulModule

BATCH_SIZE = Limit("batch_size", 2**22, "records")
SHUFFLE_BUFFER_SIZE = Limit("shuffle_buffer_size", 2**23, "records")
DATA_PART_NUM = Limit("data_part_num", 2**20, "parts")
PART_NAME_SUFFIX_LENGTH = Limit("part_name_suffix_length", 255, "digits")


class OFRecordReader(StatefulModule):
    """Reads batches from OFRecord part files, as one stream that starts again at its end.

    Every batch is full, and may cross parts and epochs. No file is touched before the first call,
    which also fixes the settings. A copy or pickle goes on from the same place. Threads may share
    a reader: each call gets the next batch.

    Several ranks divide the parts among them, and each goes round its own. Without a placement
    each gets `batch_size` records; with ``split(0)`` they share that many. With ``broadcast`` all
    read the same stream.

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

    _STATE = ("_stream",)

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
        sbp: sources.SbpArgument = None,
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
        self.sbp = sources.checked_sbp(device, placement, sbp)
        self._stream: Any = None
        self._first_batch_size = 0
        self._undelivered: Values | None = None

    def forward(self) -> Tensor:
        """The next ``batch_size`` records, as a tensor of ``flow.record`` for a decoder.

        Raises:
            FileNotFoundError: at the first call, if a part is missing.
            ValueError: with the file and byte offset, once the stream reaches damage. No record
                is lost: after a repair, the next call goes on from there.
        """
        size = arguments.integer("batch_size", self.batch_size, low=0)
        BATCH_SIZE.check(size)
        layout = sources.batch_layout(self.placement, self.sbp, size)
        with self._lock:
            return self._read(size, layout)

    def _read(self, size: int, layout: Layout | None) -> Tensor:
        if self._stream is None:
            self._first_batch_size = size
            self._start(layout)
        if size != self._first_batch_size:
            raise ValueError(
                f"batch_size was {self._first_batch_size} at the first call; it cannot be {size}"
            )
        if layout is None:
            return Tensor._of(self._next_batch(size))
        piece = ranks.world().together("reading a batch", lambda: self._next_piece(layout))
        self._undelivered = None
        return Tensor._of(piece, layout)

    def _next_batch(self, size: int) -> Values:
        return Values(self._stream.next_batch(size), self._source, dtypes.record)

    def _next_piece(self, layout: Layout) -> Values:
        # If another rank meets damage, this one's records wait for the next call.
        if self._undelivered is None:
            self._undelivered = self._next_batch(*layout.piece_shape(ranks.world().rank))
        return self._undelivered

    def _start(self, layout: Layout | None) -> None:
        world, seed = ranks.world(), arguments.integer("random_seed", self.seed)
        seed = sources.fresh_seed(layout) if seed == -1 else seed & 0xFFFF_FFFF
        if layout is None:
            self._source = as_device(self.device)
            self._stream = self._open(seed, world.rank, world.size)
        else:
            self._source, piece = Device(layout.placement.type), layout.piece_number(world.rank)
            readers = layout.pieces(0) if layout.holds(world.rank) else 0
            self._stream = world.together("opening parts", lambda: self._open(seed, piece, readers))

    def _open(self, seed: int, reader: int, readers: int) -> Any:
        """The stream of one among `readers`. With none, it has no parts."""
        kernels = ready_kernels(self._source)
        if not kernels.reads_records:
            raise RuntimeError(f"records cannot be read on {self._source}; read them on the CPU")
        if not isinstance(self.ofrecord_dir, (str, os.PathLike)):
            raise TypeError(f"ofrecord_dir must be a str or a path, got {self.ofrecord_dir!r}")
        if not isinstance(self.part_name_prefix, str):
            raise TypeError(f"part_name_prefix must be a str, got {self.part_name_prefix!r}")
        count = arguments.integer("data_part_num", self.data_part_num, low=1)
        DATA_PART_NUM.check(count)
        digits = arguments.integer("part_name_suffix_length", self.part_name_suffix_length)
        PART_NAME_SUFFIX_LENGTH.check(digits)
        window = 1
        if self.random_shuffle:
            window = arguments.integer("shuffle_buffer_size", self.shuffle_buffer_size, low=1)
            SHUFFLE_BUFFER_SIZE.check(window)
        if count < readers:
            raise ValueError(f"data_part_num is {count}, but each of {readers} ranks needs a part")
        paths = _PartPaths(os.path.join(self.ofrecord_dir, self.part_name_prefix), digits, count)
        parts = PartCycle([], False)
        if readers:
            parts = PartCycle(paths, bool(self.shuffle_after_epoch), share(count, reader, readers))
        return kernels.open_records(parts, window, seed)


class _PartPaths(Sequence[str]):
    """Each is made when it is asked for, so that a missing part is found before the rest exist."""

    def __init__(self, prefix: str, digits: int, count: int) -> None:
        self._prefix, self._digits, self._numbers = prefix, max(digits, 0), range(count)

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: Any) -> Any:
        return self._prefix + str(self._numbers[index]).zfill(self._digits)
