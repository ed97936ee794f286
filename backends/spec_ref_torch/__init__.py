"""PyTorch as a backend, for the classes that it shares with OneFlow."""

from __future__ import annotations

import importlib
from typing import Any

from spec_ref import Backend, BackendUnavailable
from spec_ref.backend import ALL_FLOAT_DTYPES, KERNELS, OPERATORS
from spec_ref_torch.differences import CPU_DIFFERENCES, DIFFERENCES, MISSING, WITHOUT_CUDA

__all__ = ["backend"]


class _Renamed:
    """A module, with some names standing for something else in it."""

    def __init__(self, module: Any, **names: Any) -> None:
        self._module = module
        vars(self).update(names)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _precisions(torch: Any, device: str) -> dict[str, tuple[str, ...]]:
    """Those that its own settings allow. cuDNN may use TF32 unless it is told not to."""
    if device.partition(":")[0] != "cuda":
        return {}

    def uses_tf32(settings: Any, older: Any) -> bool:
        # Once fp32_precision has been set, reading allow_tf32 may raise.
        precision = getattr(settings, "fp32_precision", None)
        return older.allow_tf32 if precision is None else precision == "tf32"

    matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn
    operators = ["matmul"] * uses_tf32(matmul, matmul)
    if uses_tf32(getattr(cudnn, "conv", None), cudnn):
        operators += ["convolution", "transposed_convolution"]
    return dict.fromkeys(operators, ("tf32",))


def backend(device: str = "cpu") -> Backend:
    try:
        torch = importlib.import_module("torch")
    except ImportError as error:
        raise BackendUnavailable(
            f"PyTorch cannot be imported ({error}); pip install torch"
        ) from None

    # OneFlow's functional.upsample is the class. PyTorch's function of that name is another thing.
    functional = _Renamed(torch.nn.functional, upsample=torch.nn.Upsample)
    flow = _Renamed(torch, nn=_Renamed(torch.nn, functional=functional))

    def synchronize() -> None:
        torch.get_device_module(torch.device(device)).synchronize(device)

    return Backend(
        name="torch",
        flow=flow,
        device=device,
        synchronize=synchronize,
        dtypes=dict.fromkeys(OPERATORS, ALL_FLOAT_DTYPES),
        channels_last=KERNELS,
        precisions=_precisions(torch, device),
        device_name=f"PyTorch {torch.__version__}",
        isolate=True,
        known_failures=DIFFERENCES
        | (CPU_DIFFERENCES if device == "cpu" else {})
        | ({} if torch.backends.cuda.is_built() else WITHOUT_CUDA),
        unsupported=MISSING,
    )
