"""Plans for resample_channels_last.cu, and for the other kernels on channels-last tensors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from spec_ref_cupy import memory, resample_sparse, resample_stencil, sources
from spec_ref_cupy.launcher import (
    EACH_FLOAT_WHOLE_OR_SINGLY,
    FULL_PACKS,
    LOADS_IN_FLIGHT,
    Launch,
    Variant,
    declare,
    thread_each,
)
from spec_ref_cupy.memory import WORDS
from spec_ref_cupy.resample_stencil import SMOOTH_FORMS, TAPS, Axes, Tables, in_three_dimensions

FILE = "resample_channels_last.cu"
ROW_TAPS_AT_ONCE = sources.constant(FILE, "ROW_TAPS_AT_ONCE")
# A tile of channels is one cache line, unless they come to no whole number of those.
LINE_BYTES = 128
# Up to these, a row of pixels that do not fill packs goes to the contiguous kernels, as one long
# row. Its tables grow with the channels, and its tiles with how much the row shrinks.
FEW_CHANNELS, LONGEST_INTERLEAVED_ROW, MOST_SHRINKING = 7, 2**20, 4
WHOLE_PACK = WORDS[4], memory.full_pack(WORDS[4])

nearest = declare(
    FILE, "resample_nearest_channels_last", [WHOLE_PACK, *((WORDS[n], 1) for n in (2, 4, 8))]
)
stencil = declare(
    FILE,
    "resample_stencil_channels_last",
    [(*variant, *form) for variant in FULL_PACKS for form in SMOOTH_FORMS],
)
sparse = declare(FILE, "resample_sparse_channels_last", EACH_FLOAT_WHOLE_OR_SINGLY)

Volume = tuple[int, ...]


class Channels(NamedTuple):
    """The C++ struct of this name."""

    total: int
    lanes: int
    tiles: int


def plan(
    batch: int,
    channels: int,
    axes: Axes,
    dtype: np.dtype,
    skew: int,
    backward: bool,
    multiprocessors: int,
) -> tuple[Launch, Tables]:
    mode, pack, across = axes[0].mode, memory.full_pack(dtype), axes[-1]
    width = 1 if skew or channels % pack else pack
    longest = channels * max(across.source, across.target)
    interleaves = width == 1 and channels <= FEW_CHANNELS and longest <= LONGEST_INTERLEAVED_ROW

    def launch(kernel: Variant, source: Volume, target: Volume) -> Launch:
        size, own_width = kernel.arguments[0].itemsize, kernel.arguments[1]
        count = channels * dtype.itemsize // size
        tile = count if count * size % LINE_BYTES else LINE_BYTES // size
        tiled = Channels(count, tile // own_width, count // tile)
        if target[2] * tiled.lanes > resample_sparse.MAX_TABLE_LENGTH:
            tiled = Channels(count, 1, count // own_width)
        threads = (*target[:2], target[2] * tiled.lanes)
        bands = resample_stencil.bands(batch * tiled.tiles, threads, multiprocessors)
        values: dict[str, Any] = {"source": source, "target": target, "channels": tiled}
        return kernel.on(thread_each(bands.threads), bands=bands, **values)

    has_stencil = width > 1 and (mode == "linear" or (mode == "cubic" and len(axes) == 2))
    if not backward and (mode == "nearest" or has_stencil):
        if interleaves:
            return resample_stencil.plan(batch, axes, dtype, multiprocessors, channels)
        if mode == "nearest":
            kernel = nearest[WHOLE_PACK if width > 1 else (WORDS[dtype.itemsize], 1)]
        else:
            kernel = stencil[dtype, width, TAPS[mode], len(axes) == 3]
        source, target = zip(*(axis[1:3] for axis in in_three_dimensions(axes)), strict=True)
        return launch(kernel, source, target), resample_stencil.tables(axes, dtype)

    matrices = depth, height, columns = resample_sparse.matrices_of(axes, backward)
    if not resample_sparse.has_few_taps(matrices, ROW_TAPS_AT_ONCE):
        return resample_sparse.plan_wide(batch, matrices, dtype, channels)
    if interleaves and columns.shape[1] <= MOST_SHRINKING * columns.shape[0]:
        row = resample_sparse.interleaved(columns, channels)
        return resample_sparse.plan_separable(batch, depth, height, row, dtype, skew)
    target, source = ((1, depth.shape[n] * height.shape[n], columns.shape[n]) for n in (0, 1))
    tables = resample_sparse.grouped_taps("row", depth, height, ROW_TAPS_AT_ONCE, dtype)
    tables |= resample_sparse.grouped_taps("column", None, columns, LOADS_IN_FLIGHT, dtype)
    return launch(sparse[dtype, width], source, target), tables
