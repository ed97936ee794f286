"""Judges the traffic that the emulator counts for one call."""

from typing import NamedTuple

LEAST_COALESCING = 0.8
# All but the ends of a tensor.
LEAST_IN_128_BITS = 0.99


class Counts(NamedTuple):
    moved: float
    """Global bytes over compulsory bytes."""
    coalescing: float
    """Of the worst streamed tensor."""
    in_128_bits: float


def summed(streamed, others, compulsory, by_blocks=False):
    """Both lists have a `Traffic` for each argument of each launch."""
    everything = [*streamed, *others]
    return Counts(
        sum(t.by_blocks if by_blocks else t.used for t in everything) / compulsory,
        min(t.used / t.touched for t in streamed),
        min(t.in_128_bits / (t.read + t.written) for t in streamed),
    )


def code_faults(per_byte, most_per_byte, issued, loads):
    if most_per_byte and per_byte > most_per_byte:
        yield f"runs {per_byte:.1f} instructions for each compulsory byte, over {most_per_byte}"
    if issued < loads:
        yield f"waits for a load when it has issued {issued} of {loads}"


def traffic_faults(counts, most_moved, is_aligned, least_coalescing=LEAST_COALESCING):
    if counts.moved > most_moved:
        yield f"moves {counts.moved:.2f} times the compulsory bytes, over {most_moved}"
    if counts.coalescing < least_coalescing:
        yield f"uses {counts.coalescing:.0%} of the sectors that its warps touch"
    if is_aligned and counts.in_128_bits < LEAST_IN_128_BITS:
        yield f"moves {counts.in_128_bits:.0%} of a streamed tensor in 128-bit accesses"
