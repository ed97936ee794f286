"""The device ``"numba"``: vectorised, threaded CPU kernels on NumPy arrays.

Importing this package does not import Numba, so that a missing install gets a clear message.
"""

from __future__ import annotations

import spec_ref
from spec_ref import Backend, BackendUnavailable, DeviceKernels
from spec_ref.backend import ALL_FLOAT_DTYPES, OPERATORS
from spec_ref_numba.buffers import release_memory

__all__ = ["backend", "kernels", "release_memory"]


def kernels() -> DeviceKernels:
    """The kernels of the device ``"numba"``."""
    try:
        import numba  # noqa: F401
    except ImportError as error:
        raise BackendUnavailable(
            f"Numba cannot be imported ({error}); pip install 'oneflow-nn-spec[numba]'"
        ) from None

    from spec_ref_numba.device import NumbaKernels

    return NumbaKernels()


def backend() -> Backend:
    device = kernels()

    from spec_ref_numba import launch

    return Backend(
        name="numba",
        flow=spec_ref,
        device="numba",
        synchronize=device.synchronize,
        dtypes=dict.fromkeys(OPERATORS, ALL_FLOAT_DTYPES),
        device_name=launch.description(),
        isolate=True,
        reads_records=True,
    )
