"""The forward kernels as ONNX graphs, on one of ONNX Runtime's execution providers.

Importing this package does not import ONNX Runtime, so that a missing install gets a clear message.
"""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import spec_ref
from spec_ref import Backend, BackendUnavailable
from spec_ref_onnxruntime.known_failures import CPU_PROVIDER_FAILURES

if TYPE_CHECKING:
    from spec_ref_onnxruntime.device import OnnxRuntimeKernels

__all__ = ["backend", "kernels"]

# ONNX Runtime's official builds would report the suite's sessions to Microsoft. This is set on
# import, since a module that registers a vendor's provider starts it before `backend` runs.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def kernels(device: str = "cpu") -> OnnxRuntimeKernels:
    """The kernels of the device ``"onnxruntime"``, or those on another provider, as `backend`."""
    try:
        import onnx  # noqa: F401
        import onnxruntime  # noqa: F401
    except ImportError as error:
        raise BackendUnavailable(
            f"ONNX Runtime or ONNX cannot be imported ({error}); "
            "pip install 'oneflow-nn-spec[onnxruntime]'"
        ) from None

    from spec_ref_onnxruntime.device import OnnxRuntimeKernels
    from spec_ref_onnxruntime.providers import Provider

    return OnnxRuntimeKernels(Provider.parse(device))


def backend(device: str = "cpu") -> Backend:
    """`device` is an execution provider and its options, as in ``"qnn:backend_type=htp"``."""
    own = kernels(device)

    import onnx
    import onnxruntime

    provider = own.provider
    spec_ref.register_device(provider.device_type, lambda: own)
    return Backend(
        name="onnxruntime",
        flow=spec_ref,
        device=provider.device_type,
        dtypes=own.dtypes(),
        device_name=f"ONNX Runtime {onnxruntime.__version__}, {provider}",
        isolate=provider.is_cpu,
        known_failures=CPU_PROVIDER_FAILURES if provider.is_cpu else {},
        kernel_launches=own.launches.copy,
        versions={"onnxruntime": onnxruntime.__version__, "onnx": onnx.__version__},
    )
