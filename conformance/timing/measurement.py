"""A workload's figures, and the requirements on them."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

from conformance.numerics.checks import Mismatch
from conformance.timing.estimates import CONFIDENCE, Estimate

REGRESSION_MARGIN = 1.25
# A device that ends this soon after the last call has returned was waiting for the host.
HOST_BOUND_SHARE = 0.9
# No host needs longer to queue a call. One that takes longer is waiting for the device.
LONGEST_HOST_SECONDS = 1e-3


@dataclass(frozen=True)
class Measurement:
    compulsory_bytes: int
    rounds: int
    first_call: float
    seconds: Estimate
    speedup: Estimate
    """The reference's time over the backend's."""
    share: Estimate | None
    """The least time for its compulsory bytes or its products, over the backend's. None if tiny."""
    peer: str
    peer_speedup: Estimate | None
    peer_note: str
    """Why a peer has no figure, or how inexact it is."""
    host_seconds: float | None = None
    """For one call, until it returns. None if the device is the host."""
    cut_short: bool = False
    """The backend was failed early as too slow, so the figures are rough."""

    @property
    def is_host_bound(self) -> bool:
        """Whether its time is that of queuing the work, and says little of the kernels."""
        least = HOST_BOUND_SHARE * self.seconds.value
        return least <= (self.host_seconds or -1) <= LONGEST_HOST_SECONDS

    @property
    def gigabytes_per_second(self) -> float:
        return self.compulsory_bytes / self.seconds.value / 1e9

    def as_json(self) -> dict[str, Any]:
        return {k: v._asdict() if isinstance(v, Estimate) else v for k, v in asdict(self).items()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Measurement:
        fields: dict[str, Any] = {
            k: Estimate(**v) if isinstance(v, dict) else v for k, v in saved.items()
        }
        return cls(**{name: fields[name] for name in cls.__dataclass_fields__ if name in fields})


def slowdown(earlier: Measurement, later: Measurement) -> Estimate | None:
    """The later time over the earlier, if it is clearly past the margin.

    Machines differ from run to run, so it must have slowed against each yardstick that it has.
    """
    if earlier.cut_short:
        return None
    changes = [earlier.speedup.over(later.speedup)]
    changes += [earlier.share.over(later.share)] if earlier.share and later.share else []
    return min(changes) if min(change.low for change in changes) > REGRESSION_MARGIN else None


def interval_text(figure: Estimate, style: str) -> str:
    value, low, high = (format(number, style) for number in figure)
    return f"{value} ({CONFIDENCE:.0%} interval {low} to {high})"


def too_slow(speedup: float, evidence: str) -> Mismatch:
    return Mismatch(
        got=f"{1 / speedup:.3g} times the reference's time; {evidence}",
        expected="no more than the reference's time",
    )


def refuse_unreachable(share: Estimate, most_share: float) -> None:
    if share.low > most_share:
        raise Mismatch(
            got=f"{interval_text(share, '.0%')} of the device's copy bandwidth",
            problem="the hardware cannot reach that rate, so the work is done outside the timer",
        )


def judge(found: Measurement, least_share: float, earlier: Measurement | None) -> None:
    """Each requirement fails only if the whole interval breaks it."""
    assert found.share is not None
    if found.speedup.high < 1:
        raise too_slow(found.speedup.value, f"speedup {interval_text(found.speedup, '.3g')}")
    if found.share.high < least_share:
        raise Mismatch(
            got=f"{interval_text(found.share, '.0%')} of the device's limit",
            expected=f"at least {least_share:.0%} (--min-bandwidth-share)",
        )
    if change := earlier and slowdown(earlier, found):
        raise Mismatch(
            got=f"{change.value:.3g} times the baseline's time",
            expected=f"at most {REGRESSION_MARGIN} times (--baseline)",
        )
