import numpy as np

from spec_ref import nn
from spec_ref.kernels.record_stream import PartCycle
from tests.strength.faults import caught_by


class OtherParts(nn.OFRecordReader):
    """A subclass has a `Cycle` of its own."""

    def _open(self, *arguments):
        stream = super()._open(*arguments)
        stream._parts.__class__ = self.Cycle
        return stream


@caught_by("reader.cut-short")
class CutRecordDropped(OtherParts):
    """A part that is cut inside its last record ends there, in silence."""

    class Cycle(PartCycle):
        def next_record(self):
            try:
                return super().next_record()
            except ValueError:
                self._next_part()
                return super().next_record()


@caught_by("reader.bad-framing")
class DamageWithoutPlace(OtherParts):
    """The error for damage names no file or offset."""

    class Cycle(PartCycle):
        def next_record(self):
            try:
                return super().next_record()
            except ValueError:
                raise ValueError("bad record") from None


@caught_by("reader.shuffle-parts")
class RecordLostAtReshuffle(OtherParts):
    """The first record after a reshuffle of the parts is lost."""

    class Cycle(PartCycle):
        def next_record(self):
            epoch, record = self._epoch, super().next_record()
            return (
                super().next_record()
                if self._shuffle_after_epoch and self._epoch > epoch
                else record
            )


@caught_by("reader.shuffle-parts")
class RecordRepeatedAtReshuffle(OtherParts):
    """The first record after a reshuffle of the parts comes twice."""

    class Cycle(PartCycle):
        def next_record(self):
            epoch, record = self._epoch, super().next_record()
            if self._shuffle_after_epoch and self._epoch > epoch:
                self._offset = 0
            return record


@caught_by("reader.shuffle-parts")
class ShuffledOnce(OtherParts):
    """The parts are shuffled after the first epoch only."""

    class Cycle(PartCycle):
        def _next_part(self):
            super()._next_part()
            self._shuffle_after_epoch &= self._epoch == 0


@caught_by("reader.order")
class PartsByName(nn.OFRecordReader):
    """Parts are sorted as text, so part-10 comes before part-2."""

    def _open(self, *arguments):
        stream = super()._open(*arguments)
        stream._parts._paths.sort()
        return stream


@caught_by("reader.shuffle-window")
class BufferCapped(nn.OFRecordReader):
    """The shuffle buffer holds at most 512 records."""

    def _open(self, *arguments):
        stream = super()._open(*arguments)
        stream._window_size = min(stream._window_size, 512)
        return stream


@caught_by("reader.shuffle-seed")
class SeedZeroIsFresh(nn.OFRecordReader):
    """A seed of 0 is taken as none."""

    def _start(self, layout):
        self.seed = self.seed or -1
        super()._start(layout)


@caught_by("reader.shuffle-window")
class BufferDroppedEachBatch(nn.OFRecordReader):
    """What is left in the shuffle buffer after a batch is lost."""

    def forward(self):
        batch = super().forward()
        self._stream._window.clear()
        return batch


@caught_by("raw-decoder.conversion")
class IntegersThroughDouble(nn.OFRecordRawDecoder):
    """int64 values pass through float64."""

    def forward(self, input):
        y = super().forward(input)
        with np.errstate(invalid="ignore"):
            return y.copy_(y.numpy().astype(float))
