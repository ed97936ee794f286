"""``flow.cuda``."""

from spec_ref.core.devices import kernels_for

__all__ = ["device_count", "is_available", "synchronize"]


def device_count() -> int:
    try:
        return kernels_for("cuda").device_count()
    except RuntimeError:
        return 0


def is_available() -> bool:
    return device_count() > 0


def synchronize() -> None:
    kernels_for("cuda").synchronize()
