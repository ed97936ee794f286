"""Resampling of float64 where an output has too many taps for a plain running sum."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from spec_ref_numba import buffers
from spec_ref_numba.compensation import added, settled
from spec_ref_numba.compiling import kernel
from spec_ref_numba.launch import claim, run
from spec_ref_numba.resample_taps import Plan, Taps


@kernel
def _along_axis(work: Any, xs: Any, ys: Any, starts: Any, sources: Any, weights: Any) -> None:
    """The middle axis of three."""
    _, outputs, width = ys.shape
    totals, lost = np.empty(width), np.empty(width)
    begin, end = claim(work)
    while begin < end:
        for item in range(begin, end):
            block, output = divmod(item, outputs)
            totals[:] = lost[:] = 0.0
            for tap in range(starts[output], starts[output + 1]):
                for k in range(width):
                    term = weights[tap] * xs[block, sources[tap], k]
                    totals[k], lost[k] = added(totals[k], lost[k], term)
            for k in range(width):
                ys[block, output, k] = settled(totals[k], lost[k])
        begin, end = claim(work)


def _launch(x: np.ndarray, y: np.ndarray, *taps_by_axis: Taps) -> None:
    blocks = x.shape[0] * x.shape[1]
    for axis, taps in enumerate(taps_by_axis, start=1):
        x = x.reshape(blocks, taps.source_count, -1)
        shape = blocks, taps.count, x.shape[2]
        result = y.reshape(shape) if axis == len(taps_by_axis) else buffers.empty(shape, x.dtype)
        blocks *= taps.count
        run(_along_axis, blocks, x.nbytes + result.nbytes, (x, result), taps.arrays)
        x = result


def plan(taps: Sequence[Taps]) -> Plan:
    return Plan(_launch, tuple(taps))
