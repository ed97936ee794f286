"""What the conformance suite tests, and how it is found by name."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import pkgutil
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import entry_points
from typing import Any

import spec_ref.nn  # noqa: F401 - its layers declare the operators
from spec_ref.core.devices import loaded_kernels
from spec_ref.kernels import operators

ENTRY_POINT_GROUP = "spec_ref.backends"

OPERATORS = tuple(operators.OPERATORS)
KERNELS = tuple(kernel.name for o in operators.OPERATORS.values() for kernel in o.kernels)
FLOAT_DTYPES = ("float16", "float32", "float64")
"""NumPy's own."""
ALL_FLOAT_DTYPES = (*FLOAT_DTYPES, "bfloat16")
PRECISIONS = {
    "matmul": ("tf32",),
    "convolution": ("tf32", "winograd"),
    "transposed_convolution": ("tf32", "winograd"),
}
"""The ways in which each of these operators may trade the accuracy of float32 for speed."""


class BackendUnavailable(RuntimeError):
    """The backend cannot start on this machine. The message says why, and what to do."""


def _nothing_to_wait_for() -> None:
    return None


@dataclass(frozen=True)
class Backend:
    """A namespace shaped like ``oneflow``, and the device on which to test it."""

    name: str
    flow: Any
    device: str = "cpu"
    synchronize: Callable[[], None] = _nothing_to_wait_for
    """Waits for the device's queued work, and raises any error that it met."""
    dtypes: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For each of `OPERATORS`, the floating dtypes that it takes. float32 is always required."""
    device_name: str = ""
    """The hardware, for the report."""
    emulated: bool = False
    """Results are labelled as emulated, and say nothing of speed."""
    isolate: bool = False
    """Run in several supervised workers at once, not in one, and in workers even under ``-s``."""
    known_failures: Mapping[str, str] = field(default_factory=dict)
    """A reason for each pattern of clause or case ids that is expected to fail."""
    unsupported: Mapping[str, str] = field(default_factory=dict)
    """A reason for each pattern of clause or case ids that is not to be tried."""
    kernel_launches: Callable[[], Mapping[str, int]] | None = None
    """How often each kernel variant has run in this process, those that never have included."""
    reads_records: bool = False
    """The device has record kernels, so readers are given it as their ``device``."""
    versions: Mapping[str, str] = field(default_factory=dict)
    """Of the driver, firmware and the like, for the report. It finds Python's libraries itself."""
    channels_last: Collection[str] = ()
    """Of `KERNELS`, those that a whole framework is to be given channels-last tensors for. A device
    of `spec_ref` declares them in its `DeviceKernels`."""
    precisions: Mapping[str, Collection[str]] = field(default_factory=dict)
    """For operators in `PRECISIONS`, those of their precisions that it uses. Their float32 calls
    are allowed larger errors, and the report says so."""
    family_variants: Collection[str] = ()
    """Of those in `kernel_launches`, the ones that only the layer families need. A run of no
    family's profile does not count them."""

    def __post_init__(self) -> None:
        for kernel in set(self.channels_last) - set(KERNELS):
            raise ValueError(f"channels_last names {kernel!r}, but the kernels are {KERNELS}")
        for operator, dtypes in self.dtypes.items():
            if operator not in OPERATORS:
                raise ValueError(f"dtypes names {operator!r}, but the operators are {OPERATORS}")
            if not set(dtypes) <= set(ALL_FLOAT_DTYPES):
                raise ValueError(
                    f"dtypes[{operator!r}] must come from {ALL_FLOAT_DTYPES}: {dtypes!r}"
                )
        for operator, names in self.precisions.items():
            if operator not in PRECISIONS:
                raise ValueError(
                    f"precisions names {operator!r}, but only {tuple(PRECISIONS)} can have any"
                )
            if not set(names) <= set(PRECISIONS[operator]):
                raise ValueError(
                    f"precisions[{operator!r}] must come from {PRECISIONS[operator]}: {names!r}"
                )

    def supports(self, operator: str, dtype: str) -> bool:
        return dtype == "float32" or dtype in self.dtypes.get(operator, ())

    def takes_channels_last(self, kernel: str) -> bool:
        """Ask once a tensor has been on the device."""
        kernels = loaded_kernels(_type_of(self.device))
        return kernel in self.channels_last or kernel in getattr(kernels, "channels_last", ())

    def uses_host_memory(self) -> bool:
        """Whether the device is a CPU under any name. Ask once a tensor has been there."""
        type = _type_of(self.device)
        kernels = loaded_kernels(type)
        return type == "cpu" or (kernels is not None and kernels.uses_host_memory)


def _type_of(device: str) -> str:
    return device.partition(":")[0]


def reference() -> Backend:
    return Backend(
        name="reference",
        flow=importlib.import_module("spec_ref"),
        dtypes=dict.fromkeys(OPERATORS, ALL_FLOAT_DTYPES),
        channels_last=KERNELS,
        device_name="NumPy on the CPU",
    )


def load_backend(name: str, device: str | None = None, preload: Sequence[str] = ()) -> Backend:
    """Find a backend: an entry point, else the module ``spec_ref_<name>``, or ``module:attribute``.

    What is found is a `Backend` or a function that returns one; a module has it as ``backend``.

    Args:
        device: instead of the backend's own. A function with a parameter ``device`` is given it,
            and may answer with a device of another type, which it has chosen by that name.
        preload: modules to import before that function is called, such as one that registers
            a vendor's device.
    """
    target = _target(name)
    try:
        found = pkgutil.resolve_name(target)
        for module in preload:
            importlib.import_module(module)
    except (ImportError, AttributeError, ValueError) as error:
        raise BackendUnavailable(f"backend {name!r} cannot be imported: {error}") from error
    is_asked = device and callable(found) and "device" in inspect.signature(found).parameters
    if is_asked:
        found = found(device=device)
    backend = found() if callable(found) else found
    if not isinstance(backend, Backend):
        raise BackendUnavailable(f"{target} gives a {type(backend).__name__}, not a Backend")
    if not device or (is_asked and _type_of(backend.device) not in ("cpu", _type_of(device))):
        return backend
    return replace(backend, device=device)


def _target(name: str) -> str:
    if name == "reference":
        return f"{__name__}:reference"
    if ":" in name:
        return name
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
        return f"{entry.module}:{entry.attr or 'backend'}"
    module = "spec_ref_" + name.replace("-", "_")
    if re.fullmatch(r"\w+", module) and importlib.util.find_spec(module):
        return f"{module}:backend"
    raise BackendUnavailable(
        f"no backend is named {name!r}; use one of {', '.join(backend_names())}, "
        "or package.module:attribute"
    )


def backend_names() -> list[str]:
    """Of those that are installed, whether or not they can start."""
    entries = entry_points(group=ENTRY_POINT_GROUP)
    modules = {module.name for module in pkgutil.iter_modules()} - {e.module for e in entries}
    prefixed = (name for name in modules if name.startswith("spec_ref_"))
    names = {name.removeprefix("spec_ref_").replace("_", "-") for name in prefixed}
    return sorted({"reference", *names, *entries.names})
