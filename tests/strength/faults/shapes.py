"""Faults of views and copies, and of Flatten and PixelShuffle."""

import numpy as np

import spec_ref as flow
from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


@caught_by("cat.sweep-options")
class CopyIgnoresGaps(OracleKernels):
    """A copy writes its destination as if that were dense."""

    def copy_into(self, destination, source):
        dense = np.empty(destination.shape, destination.dtype).strides
        if list(destination.strides) == sorted(destination.strides, reverse=True):
            destination = np.lib.stride_tricks.as_strided(destination, strides=dense)
        destination[...] = source


@caught_by("in-place.views-backward")
class FillSkipsViews(OracleKernels):
    """A fill of a view with gaps goes to a dense temporary."""

    def fill(self, array, value):
        (array if array.flags.c_contiguous else array.copy())[...] = value


@caught_by("aliasing.shared", path="reshape")
def reshape_copies(input, shape):
    """reshape always copies."""
    return flow.reshape(input, shape).clone()


@caught_by("aliasing.separate", path="cat")
def cat_returns_a_lone_input(inputs, dim=0):
    """cat of one tensor returns that tensor."""
    return inputs[0] if len(inputs) == 1 else flow.cat(inputs, dim)


@caught_by("cat.many", path="cat")
def cat_takes_128(inputs, dim=0):
    """cat drops the tensors that do not fit one launch."""
    return flow.cat(inputs[:128], dim)


@caught_by("chunk.worked", path="chunk")
def chunk_balances(input, chunks, dim=0):
    """chunk always gives as many parts as asked, as NumPy's array_split does."""
    parts = np.array_split(range(input.shape[dim]), chunks)
    return flow.split(input, [len(part) for part in parts], dim)


@caught_by("roll.sweep-options", path="roll")
def roll_wraps_once(input, shifts, dims=None):
    """A shift past the axis's length is clamped."""
    if isinstance(dims, int):
        shifts = min(shifts, input.shape[dims])
    return flow.roll(input, shifts, dims)


@caught_by("triu.sweep-specials", path="triu")
def triu_multiplies(input, diagonal=0):
    """triu multiplies by a mask, so that a NaN or an infinity is not cleared."""
    return input * flow.triu(flow.ones_like(input), diagonal)


@caught_by("flip.sweep-options-backward", path="flip")
def flip_passes_gradient(input, dims):
    """The gradient is not flipped."""
    return input - input.detach() + flow.flip(input.detach(), dims)


@caught_by("meshgrid.sweep-options", path="meshgrid")
def meshgrid_ignores_indexing(*tensors, indexing="ij"):
    """meshgrid ignores indexing."""
    return flow.meshgrid(*tensors)


@caught_by("autograd.modes", path="inference_mode")
def inference_mode_records():
    """inference_mode does not stop the recording."""
    return flow.set_grad_enabled(flow.is_grad_enabled())


@caught_by("pixel-shuffle.sweep-options")
class DepthComesFirst(nn.PixelShuffle):
    """The channel varies fastest, as in the DCR order of a depth-to-space kernel."""

    def forward(self, input):
        batch, channels, *plane = input.shape
        blocks = input.reshape(batch, self.h_upscale_factor * self.w_upscale_factor, -1, *plane)
        return super().forward(blocks.transpose(1, 2).reshape(batch, channels, *plane))


@caught_by("flatten.sweep-options")
class EndIsIgnored(nn.Flatten):
    """Every axis from start_dim on is joined."""

    def forward(self, input):
        return input.flatten(self.start_dim)
