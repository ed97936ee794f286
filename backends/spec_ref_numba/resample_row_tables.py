"""The tables of `resample_rows`."""

from __future__ import annotations

from typing import Any

import numpy as np

from spec_ref_numba.compiling import kernel
from spec_ref_numba.resample_taps import Taps
from spec_ref_numba.simd import LANES


@kernel
def _windows(starts: Any, sources: Any, weights: Any, room: int) -> Any:
    """Steps for each eight outputs. In a step, each takes its next tap if that is in the window.

    With no `room`, the steps are only counted.
    """
    outputs = len(starts) - 1
    ends = np.zeros((outputs + LANES - 1) // LANES + 1, np.int64)
    bases, lanes = np.zeros(room, np.int64), np.full(room * LANES, -1, np.int32)
    # Adding -0.0 changes nothing, not even the sign of a zero.
    factors, cursor, step = np.full(room * LANES, -0.0), starts.copy(), 0
    for group in range(len(ends) - 1):
        members = range(group * LANES, min((group + 1) * LANES, outputs))
        while True:
            base = -1
            for j in members:
                if cursor[j] < starts[j + 1] and (base < 0 or sources[cursor[j]] < base):
                    base = sources[cursor[j]]
            if base < 0:
                break
            for j in members:
                if cursor[j] < starts[j + 1] and sources[cursor[j]] < base + LANES:
                    if room:
                        bases[step], at = base, step * LANES + j % LANES
                        lanes[at], factors[at] = sources[cursor[j]] - base, weights[cursor[j]]
                    cursor[j] += 1
            step += 1
        ends[group + 1] = step
    return ends, bases, lanes, factors


def windows_for(across: Taps, real: np.dtype) -> tuple[np.ndarray, ...]:
    steps = int(_windows(*across.arrays, 0)[0][-1])
    ends, bases, lanes, factors = _windows(*across.arrays, max(steps, 1))
    return ends, bases, lanes, factors.astype(real)


@kernel
def tiles_for(starts: Any, sources: Any, source_count: int, capacity: int) -> Any:
    """Runs of output rows that need at most `capacity` source rows, unless one alone needs more.

    Returns each tile's first row and first entry in `needed`, those source rows, and the place
    of each tap's source among its tile's.
    """
    rows = len(starts) - 1
    firsts, needed = np.zeros((rows + 1, 2), np.int64), np.empty(len(sources), np.int64)
    slots, entry_of = np.empty(len(sources), np.int64), np.full(source_count, -1)
    tile = count = 0
    for row in range(rows):
        taps, new = range(starts[row], starts[row + 1]), 0
        for tap in taps:
            new += entry_of[sources[tap]] < firsts[tile, 1]
        is_full = count - firsts[tile, 1] + new > capacity or row - firsts[tile, 0] >= 16 * capacity
        if is_full and row > firsts[tile, 0]:
            tile += 1
            firsts[tile, 0], firsts[tile, 1] = row, count
        for tap in taps:
            if entry_of[sources[tap]] < firsts[tile, 1]:
                entry_of[sources[tap]], needed[count] = count, sources[tap]
                count += 1
            slots[tap] = entry_of[sources[tap]] - firsts[tile, 1]
    firsts[tile + 1, 0], firsts[tile + 1, 1] = rows, count
    return firsts[: tile + 2].copy(), needed[:count].copy(), slots
