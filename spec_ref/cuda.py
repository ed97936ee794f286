"""``flow.cuda``."""

from spec_ref.core.devices import kernels_for
from spec_ref.functions.generators import cuda_generator

__all__ = ["device_count", "is_available", "manual_seed", "manual_seed_all", "synchronize"]


def device_count() -> int:
    try:
        return kernels_for("cuda").device_count()
    except RuntimeError:
        return 0


def is_available() -> bool:
    return device_count() > 0


def synchronize() -> None:
    kernels_for("cuda").synchronize()


def manual_seed(seed: int) -> None:
    """Seed the draws for CUDA tensors. One generator serves all GPUs, and needs none to exist."""
    cuda_generator.manual_seed(int(seed))


manual_seed_all = manual_seed
