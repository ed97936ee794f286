"""A real OneFlow build as a backend, on the CPU, a GPU or a vendor's own device."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import sys
from pathlib import Path

from spec_ref import Backend, BackendUnavailable, errata
from spec_ref.backend import FLOAT_DTYPES, OPERATORS
from spec_ref_oneflow.release_0_9 import DIFFERENCES

__all__ = ["backend"]

# In the order in which they need each other.
NVIDIA_LIBRARIES = (
    "cublas/lib/libcublasLt.so.11",
    "cublas/lib/libcublas.so.11",
    "cudnn/lib/libcudnn.so.8",
)


def _load_nvidia_libraries() -> None:
    """OneFlow's wheel links to these even on a CPU, but does not look where pip puts them."""
    for library in NVIDIA_LIBRARIES:
        for folder in sys.path:
            with contextlib.suppress(OSError):
                ctypes.CDLL(str(Path(folder, "nvidia", library)))


# On import, since a module that registers a vendor's device imports OneFlow before `backend` runs.
_load_nvidia_libraries()


def backend(device: str = "cpu") -> Backend:
    try:
        flow = importlib.import_module("oneflow")
    except ImportError as error:
        raise BackendUnavailable(
            f"OneFlow cannot be imported ({error}). Install your own build or, on Python 3.10, "
            "this project's extra: .[oneflow]"
        ) from None

    release = ".".join(flow.__version__.split(".")[:2])
    like = "0.9" if release == "0.9" else "1.0"
    inherited = {
        pattern: f"{erratum.id}: {erratum.upstream}"
        for erratum in errata.load()
        if like in erratum.fails_in
        and (device == "cpu" or not erratum.in_kernel)
        and not (erratum.id == "MOD-18" and flow.cuda.is_available())
        for pattern in erratum.cases
    }
    return Backend(
        name="oneflow",
        flow=flow,
        device=device,
        synchronize=flow._oneflow_internal.eager.Sync,
        dtypes=dict.fromkeys(OPERATORS, ("float64",)) | {"crop_mirror_normalize": FLOAT_DTYPES},
        device_name=f"OneFlow {flow.__version__}",
        isolate=True,
        known_failures=inherited | (DIFFERENCES if like == "0.9" else {}),
    )
