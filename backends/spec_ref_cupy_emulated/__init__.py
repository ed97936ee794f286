"""The CuPy backend over a checked CPU stand-in for the GPU. Its results say nothing of speed."""

from __future__ import annotations

import dataclasses

import spec_ref_cupy
from spec_ref import Backend
from spec_ref_cupy_emulated.emulator import KernelFault
from spec_ref_cupy_emulated.interception import install

__all__ = ["KernelFault", "backend"]


def backend() -> Backend:
    """Load this before CuPy is imported. The device ``"cuda"`` is then the emulator for good."""
    install()
    return dataclasses.replace(
        spec_ref_cupy.backend(), name="cupy-emulated", emulated=True, versions={}
    )
