"""A real OneFlow build as a backend, on the CPU, a GPU or a vendor's own device."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import socket
import sys
from pathlib import Path

from spec_ref import Backend, BackendUnavailable, errata
from spec_ref.backend import FLOAT_DTYPES, OPERATORS
from spec_ref.core import ranks
from spec_ref_oneflow.release_0_9 import DIFFERENCES, MISSING

__all__ = ["backend"]

LOOPBACK = "127.0.0.1"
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


def _introduce_ranks() -> None:
    """OneFlow does not use MPI. Its ranks meet at an address that the environment gives them."""
    world = ranks.world()
    if world.size == 1:
        return
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        places = world.gather("meeting", (socket.gethostname(), probe.getsockname()[1]))
    hosts = [host for host, _ in places]
    settings = {
        "MASTER_ADDR": LOOPBACK if len(set(hosts)) == 1 else hosts[0],
        "MASTER_PORT": places[0][1],
        "WORLD_SIZE": world.size,
        "RANK": world.rank,
        "LOCAL_RANK": hosts[: world.rank].count(hosts[world.rank]),
    }
    for name, value in settings.items():
        os.environ.setdefault(name, str(value))


# On import, since a module that registers a vendor's device imports OneFlow before `backend` runs.
_load_nvidia_libraries()
_introduce_ranks()


def backend(device: str = "cpu") -> Backend:
    try:
        flow = importlib.import_module("oneflow")
    except ImportError as error:
        raise BackendUnavailable(
            f"OneFlow cannot be imported ({error}). Install your own build or, on Python 3.10, "
            "pip install 'oneflow-nn-spec[oneflow]'"
        ) from None

    release = ".".join(flow.__version__.split(".")[:2])
    like = "0.9" if release == "0.9" else "1.0"
    inherited = [
        (erratum, f"{erratum.id}: {erratum.upstream}")
        for erratum in errata.load()
        if like in erratum.fails_in
        and (device == "cpu" or not erratum.in_kernel)
        and not (erratum.id == "MOD-18" and flow.cuda.is_available())
    ]
    known = {pattern: reason for erratum, reason in inherited for pattern in erratum.cases}
    return Backend(
        name="oneflow",
        flow=flow,
        device=device,
        synchronize=flow._oneflow_internal.eager.Sync,
        dtypes=dict.fromkeys(OPERATORS, ("float64",)) | {"crop_mirror_normalize": FLOAT_DTYPES},
        device_name=f"OneFlow {flow.__version__}",
        isolate=True,
        known_failures=known | (DIFFERENCES if like == "0.9" else {}),
        unsupported={pattern: why for erratum, why in inherited for pattern in erratum.harmful}
        | (MISSING if like == "0.9" and device == "cpu" else {}),
    )
