"""Generators of random numbers."""

from __future__ import annotations

import operator
import secrets
import threading

import numpy as np

from spec_ref.core import dtypes, ranks
from spec_ref.core.devices import Device, DeviceLike, as_device
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.core.values import Values

__all__ = [
    "Generator",
    "default_generator",
    "get_rng_state",
    "initial_seed",
    "manual_seed",
    "seed",
    "set_rng_state",
]

# One for all generators, so that each of them can be copied and pickled.
_LOCK = threading.Lock()
_STATE = np.dtype("<u8")


class Generator:
    """A source of random numbers. Its state is a seed, and an offset that each draw advances.

    It starts from fresh entropy, and serves tensors on any device.

    >>> import spec_ref as flow
    >>> first, second = (flow.Generator().manual_seed(7) for _ in range(2))
    >>> flow.rand(3, generator=first).tolist() == flow.rand(3, generator=second).tolist()
    True
    """

    def __init__(self, device: DeviceLike | None = None) -> None:
        self._device = "cpu" if device in (None, "auto") else str(as_device(device))
        self.seed()

    @property
    def device(self) -> Device:
        """The device that it was made for."""
        return Device(self._device)

    def manual_seed(self, seed: int) -> Generator:
        """Start again from `seed`, and return itself. A negative seed stands for seed + 2**64."""
        seed = operator.index(seed)
        if not -(2**63) <= seed < 2**64:
            raise RuntimeError(f"a seed must fit in 64 bits, got {seed}")
        with _LOCK:
            self._seed, self._offset = seed % 2**64, 0
        return self

    def seed(self) -> int:
        """Start again from fresh entropy, and return the new seed."""
        return self.manual_seed(secrets.randbits(63)).initial_seed()

    def initial_seed(self) -> int:
        """The seed that it last started from."""
        return self._seed

    def get_state(self) -> Tensor:
        """A uint8 tensor on the CPU, from which `set_state` resumes."""
        with _LOCK:
            words = np.array([self._seed, self._offset], _STATE)
        return Tensor._of(Values.from_host(words.view(np.uint8)))

    def set_state(self, state: Tensor) -> Generator:
        """Resume from what `get_state` gave, and return itself."""
        shape = (2 * _STATE.itemsize,)
        if require_tensor(state, "state").dtype is not dtypes.uint8 or state.shape != shape:
            raise RuntimeError(
                f"state must come from get_state(), and so be uint8 of shape {shape}; "
                f"got {state.dtype} of shape {tuple(state.shape)}"
            )
        with _LOCK:
            self._seed, self._offset = np.frombuffer(state.numpy().tobytes(), _STATE).tolist()
        return self


default_generator = Generator()
"""Draws for every device but CUDA, which as in OneFlow is seeded apart."""
cuda_generator = Generator()
# Naming a device without an index could load its kernels.
cuda_generator._device = "cuda"


def manual_seed(seed: int) -> Generator:
    """Seed the draws on every device, and return the default generator."""
    cuda_generator.manual_seed(int(seed))
    return default_generator.manual_seed(int(seed))


def seed() -> int:
    """Seed the draws on every device from fresh entropy, and return the seed."""
    return manual_seed(default_generator.seed()).initial_seed()


def initial_seed() -> int:
    """The seed of the default generator."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """The state of the default generator."""
    return default_generator.get_state()


def set_rng_state(state: Tensor) -> None:
    """Put the default generator back into a state that `get_rng_state` gave."""
    default_generator.set_state(state)


def reserve(generator: Generator | None, count: int, like: Tensor | None) -> tuple[int, int]:
    """A seed, and the first of `count` offsets that no other draw gets.

    If `like` is global every rank must call this, and all get rank 0's, so that copies agree.
    """
    if generator is None:
        generator = cuda_generator if _is_on_cuda(like) else default_generator
    if not isinstance(generator, Generator):
        raise TypeError(f"generator must be a flow.Generator, got {generator!r}")
    with _LOCK:
        reserved = generator._seed, generator._offset
        generator._offset = (generator._offset + count) % 2**62
    if like is not None and like.is_global:
        return ranks.world().gather("drawing random numbers", reserved)[0]
    return reserved


def host_stream(
    generator: Generator | None = None, like: Tensor | None = None
) -> np.random.Generator:
    """NumPy's generator for one draw of any size, whose values are meant for the tensor `like`."""
    seed, offset = reserve(generator, 1, like)
    # The two default generators share a seed, so the key's second word keeps their draws apart.
    key = np.array([seed, 1 + (generator is None and _is_on_cuda(like))], np.uint64)
    counter = np.array([0, offset, 0, 0], np.uint64)
    return np.random.Generator(np.random.Philox(key=key, counter=counter))


def _is_on_cuda(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor._values.device.type == "cuda"
