"""The device ``"cuda"``: our own CUDA kernels, launched through CuPy.

Importing this package does not import CuPy, so that a missing install gets a clear message.
"""

from __future__ import annotations

import spec_ref
from spec_ref import Backend, BackendUnavailable, DeviceKernels
from spec_ref.backend import ALL_FLOAT_DTYPES, OPERATORS

__all__ = ["backend", "kernels"]

_WITHOUT_A_GPU = "Without a GPU, --backend=cupy-emulated runs the same kernels on the CPU."


def kernels() -> DeviceKernels:
    """The kernels of the device ``"cuda"``."""
    try:
        import cupy
    except ImportError as error:
        cause = " ".join(str(error).split())
        raise BackendUnavailable(
            f"CuPy cannot be imported ({cause}); pip install 'oneflow-nn-spec[cuda13]', or "
            f"[cuda12] for that release of CUDA. {_WITHOUT_A_GPU}"
        ) from None
    # Earlier releases cannot pass a large struct as a scalar.
    if tuple(map(int, cupy.__version__.split(".")[:2])) < (14, 2):
        raise BackendUnavailable(
            f"the CUDA backend needs CuPy 14.2 or later, not {cupy.__version__}"
        )
    try:
        cause = "" if cupy.cuda.runtime.getDeviceCount() else "the driver reports none"
    except RuntimeError as error:
        cause = str(error)
    if cause:
        raise BackendUnavailable(f"CuPy finds no usable GPU ({cause}). {_WITHOUT_A_GPU}")

    from spec_ref_cupy.device import CudaKernels

    return CudaKernels()


def backend() -> Backend:
    device = kernels()

    from spec_ref_cupy import launcher, memory

    return Backend(
        name="cupy",
        flow=spec_ref,
        device="cuda",
        synchronize=device.synchronize,
        dtypes=dict.fromkeys(OPERATORS, ALL_FLOAT_DTYPES),
        device_name=memory.device_name(),
        versions=memory.versions(),
        isolate=True,
        kernel_launches=launcher.launch_counts,
        family_variants=launcher.family_variants(),
    )
