"""A device whose memory and kernels are C functions. ``new NAME --c-sdk`` writes such a package."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import spec_ref
from spec_ref.backend import Backend
from spec_ref.c_sdk import build
from spec_ref.c_sdk.binding import LibraryKernels
from spec_ref.kernels.protocol import DeviceKernels

__all__ = ["backend", "kernels"]


@cache
def _loaded(package: Path) -> LibraryKernels:
    return LibraryKernels(build.library(package))


def kernels(package: Path) -> DeviceKernels:
    """The device of the library that ``build.toml`` in this folder describes, built if need be."""
    return _loaded(package.resolve())


def backend(name: str, device: str, package: Path) -> Backend:
    """All else is what the library declares. The device type must load ``kernels(package)``."""
    found = _loaded(package.resolve())
    return Backend(
        name=name,
        flow=spec_ref,
        device=device,
        synchronize=found.synchronize,
        dtypes=found.dtypes,
        precisions=found.precisions,
        device_name=found.name,
        emulated=found.emulated,
        isolate=not found.one_process,
        versions=found.versions | {"library sha256": found.digest},
    )
