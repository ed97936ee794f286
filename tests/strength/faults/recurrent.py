"""Faults of the recurrent layers, their cells, and the packing of their input."""

import spec_ref as flow
from spec_ref import nn
from spec_ref.nn.utils import rnn
from tests.strength.faults import caught_by


def gru_step(module, x, h, ending="", resets_state_first=False, keeps_new=False):
    def linear(value, which):
        weight, bias = (getattr(module, f"{n}_{which}{ending}", None) for n in ("weight", "bias"))
        return nn.functional.linear(value, weight, bias).chunk(3, -1)

    (x_r, x_z, x_n), (h_r, h_z, h_n) = linear(x, "ih"), linear(h, "hh")
    r, z = (x_r + h_r).sigmoid(), (x_z + h_z).sigmoid()
    n = (x_n + (linear(r * h, "hh")[2] if resets_state_first else r * h_n)).tanh()
    return h + z * (n - h) if keeps_new else n + z * (h - n)


@caught_by("gru-cell.sweep-options")
class ResetBeforeProduct(nn.GRUCell):
    """The reset gate scales the state before its product, as in the first paper."""

    def forward(self, input, hx=None):
        return gru_step(self, input, hx, resets_state_first=True)


@caught_by("gru-cell.worked")
class UpdateGateReversed(nn.GRUCell):
    """The update gate weighs the new value, and not the old."""

    def forward(self, input, hx=None):
        return gru_step(self, input, hx, keeps_new=True)


@caught_by("lstm-cell.worked")
class ForgetBiasAdded(nn.LSTMCell):
    """It adds 1 to the forget gate."""

    def forward(self, input, hx=None):
        with flow.no_grad():
            self.bias_ih[self.hidden_size : 2 * self.hidden_size] += 1
        return super().forward(input, hx)


@caught_by("lstm-cell.sweep-specials")
class CellClipped(nn.LSTMCell):
    """It clips c to 50."""

    def forward(self, input, hx=None):
        h, c = super().forward(input, hx)
        return h, c.clamp(-50, 50)


@caught_by("rnn-cell.sweep-options")
class AlwaysTanh(nn.RNNCell):
    """It ignores nonlinearity."""

    mode = "RNN_TANH"


@caught_by("recurrent.no-state")
class StateRemembered(nn.RNNCell):
    """Without a state, it starts from what its memory held."""

    def forward(self, input, hx=None):
        stale = flow.full((*input.shape[:-1], self.hidden_size), 0.01)
        return super().forward(input, stale if hx is None else hx)


@caught_by("rnn.worked")
class LastStateIsLastRow(nn.RNN):
    """In reverse, the last state is that of the sequence's last step."""

    def forward(self, input, hx=None):
        y, h = super().forward(input, hx)
        if self.bidirectional and self.num_layers == 1 and isinstance(y, flow.Tensor):
            h = flow.stack(y[-1].chunk(2, -1))
        return y, h


@caught_by("lstm.sweep-options")
class PaddingRunThrough(nn.LSTM):
    """It runs a packed batch as a padded one, so short sequences go on through their padding."""

    def forward(self, input, hx=None):
        if not isinstance(input, rnn.PackedSequence):
            return super().forward(input, hx)
        padded, lengths = rnn.pad_packed_sequence(input, self.batch_first)
        y, last = super().forward(padded, hx)
        return rnn.pack_padded_sequence(y, lengths.long(), self.batch_first), last


def in_chunks(layer, steps, carried):
    """A layer that takes a long sequence in pieces, and hands on ``carried(state)``."""

    class Chunked(layer):
        def forward(self, input, hx=None):
            if self.bidirectional or self.batch_first:
                return super().forward(input, hx)
            outputs = []
            for piece in input.split(steps):
                y, hx = super().forward(piece, carried(hx) if outputs else hx)
                outputs.append(y)
            return flow.cat(outputs), hx

    return Chunked


@caught_by("recurrent.stepwise")
class CellCarriedInHalf(in_chunks(nn.LSTM, 256, lambda hx: (hx[0], hx[1].half().float()))):
    """After 256 steps, c is handed on in float16."""


@caught_by("recurrent.stepwise-backward")
class GradientTruncated(in_chunks(nn.GRU, 128, flow.Tensor.detach)):
    """The gradient goes back through at most 128 steps."""


@caught_by("gru.sweep-options")
class FirstStateIgnored(nn.GRU):
    """With several layers, all start from the first one's state."""

    def forward(self, input, hx=None):
        if hx is not None and self.num_layers > 1:
            hx = flow.cat([hx[: 1 + self.bidirectional]] * self.num_layers)
        return super().forward(input, hx)


@caught_by("recurrent.unsorted")
class StateLeftSorted(nn.GRU):
    """The last state of unsorted sequences stays in the sorted order."""

    def forward(self, input, hx=None):
        y, h = super().forward(input, hx)
        return y, h.index_select(1, input.sorted_indices)


@caught_by("recurrent.dropout")
class DropsLastLayerToo(nn.RNN):
    """Dropout follows the last layer too."""

    def forward(self, input, hx=None):
        y, h = super().forward(input, hx)
        return nn.functional.dropout(y, self.dropout, self.training), h


@caught_by("recurrent.initial-state")
class DrawnByInputSize(nn.LSTM):
    """The first weights are drawn within 1 / sqrt(input_size)."""

    def reset_parameters(self):
        for parameter in self.parameters():
            nn.init.uniform_(parameter, -(self.input_size**-0.5), self.input_size**-0.5)


@caught_by("packing.pack", path="nn.utils.rnn.pack_padded_sequence")
def packs_by_sequence(input, lengths, batch_first=False):
    """The data has one whole sequence after another."""
    packed = rnn.pack_padded_sequence(input, lengths, batch_first)
    rows = input if batch_first else input.transpose(0, 1)
    data = flow.cat([row[: int(length)] for row, length in zip(rows, lengths, strict=True)])
    return rnn.PackedSequence(data, packed.batch_sizes)


@caught_by("packing.unpack", path="nn.utils.rnn.pad_packed_sequence")
def total_length_ignored(sequence, batch_first=False, padding_value=0.0, total_length=None):
    """It pads only to the longest sequence."""
    return rnn.pad_packed_sequence(sequence, batch_first, padding_value)


@caught_by("packing.pad", path="nn.utils.rnn.pad_sequence")
def pads_with_zeros(sequences, batch_first=False, padding_value=0.0):
    """It ignores padding_value."""
    return rnn.pad_sequence(sequences, batch_first)


@caught_by("packing.pack-list", path="nn.utils.rnn.pack_sequence")
def sorts_silently(sequences):
    """It sorts sequences whose lengths rise, and keeps no record of their order."""
    return rnn.pack_sequence(sorted(sequences, key=len, reverse=True))


@caught_by("packing.orders", path="nn.utils.rnn.PackedSequence")
class OrderIsItsOwnInverse(rnn.PackedSequence):
    """It takes sorted_indices for unsorted_indices too."""

    def __init__(self, data, batch_sizes=None, sorted_indices=None, unsorted_indices=None):
        super().__init__(data, batch_sizes, sorted_indices, sorted_indices)
