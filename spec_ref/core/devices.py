"""Device names, and the registry that finds each type's kernels on first use."""

from __future__ import annotations

import importlib.util
import pkgutil
import re
from collections.abc import Callable
from importlib.metadata import entry_points

from spec_ref.kernels.host import OracleKernels
from spec_ref.kernels.protocol import DeviceKernels

ENTRY_POINT_GROUP = "spec_ref.devices"

KernelsFactory = Callable[[], DeviceKernels]

# Factories, or their names as "module:attribute".
_factories: dict[str, KernelsFactory | str] = {
    "cpu": OracleKernels,
    "cuda": "spec_ref_cupy:kernels",
}
_loaded: dict[str, DeviceKernels] = {}
_devices: dict[str, Device] = {}


def register_device(type: str, factory: KernelsFactory) -> None:
    """Make `type` a device name. `factory` is called once, when a tensor first goes there."""
    if type == "cpu":
        raise ValueError('"cpu" is always the reference; choose another device type')
    if not re.fullmatch(r"\w+", type):
        raise ValueError(f"a device type is made of letters, digits and underscores, got {type!r}")
    _factories[type] = factory
    _loaded.pop(type, None)


def _factory(type: str) -> KernelsFactory | str:
    if type not in _factories:
        for entry in entry_points(group=ENTRY_POINT_GROUP, name=type):
            _factories[type] = entry.value
    if type not in _factories:
        if importlib.util.find_spec(f"spec_ref_{type}") is None:
            raise RuntimeError(f"unknown device type {type!r}; known: {', '.join(_factories)}")
        _factories[type] = f"spec_ref_{type}:kernels"
    return _factories[type]


def kernels_for(type: str) -> DeviceKernels:
    if type not in _loaded:
        factory = _factory(type)
        try:
            _loaded[type] = (
                pkgutil.resolve_name(factory) if isinstance(factory, str) else factory
            )()
        except (ImportError, AttributeError) as error:
            raise RuntimeError(f"device type {type!r} cannot be loaded: {error}") from error
    return _loaded[type]


def loaded_kernels(type: str) -> DeviceKernels | None:
    return _loaded.get(type)


class Device:
    """Where a tensor lives: ``device("cpu")``, ``device("cuda:1")`` or ``device("cuda", 1)``.

    There is one object for each device, so they compare by identity.
    """

    __slots__ = ("_index", "_type")
    _type: str
    _index: int

    def __new__(cls, type: str | Device, index: int | None = None) -> Device:
        if not isinstance(type, (str, Device)):
            raise TypeError(f"a device is named by a str, got {type!r}")
        match = re.fullmatch(r"(\w+)(?::(\d+))?", str(type))
        if match is None:
            raise RuntimeError(f"{type!r} is not a device; write one such as 'cpu' or 'cuda:0'")
        if index is not None and match[2] is not None:
            raise RuntimeError(f"the device index is given twice: {type!r} and {index}")
        if index is not None and (not isinstance(index, int) or index < 0):
            raise RuntimeError(f"a device index is an int from 0, got {index!r}")
        _factory(match[1])
        new = super().__new__(cls)
        new._type, new._index = match[1], int(match[2] or index or 0)
        return _devices.setdefault(str(new), new)

    @property
    def type(self) -> str:
        return self._type

    @property
    def index(self) -> int:
        return self._index

    def __reduce__(self) -> tuple[object, tuple[str]]:
        return Device, (str(self),)

    def __str__(self) -> str:
        return f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}, index={self.index})"


CPU = Device("cpu")

DeviceLike = Device | str | int


def is_device_like(value: object) -> bool:
    return isinstance(value, (Device, str, int)) and not isinstance(value, bool)


def as_device(value: object) -> Device:
    """A device from itself, its name, or the number of a GPU."""
    if isinstance(value, Device):
        return value
    if isinstance(value, str):
        return Device(value)
    if isinstance(value, int) and not isinstance(value, bool):
        return Device("cuda", value)
    raise TypeError(f"device must be a flow.device, a str or an int, got {value!r}")


def ready_kernels(device: Device) -> DeviceKernels:
    """The device's kernels, or a RuntimeError if this machine does not have it."""
    kernels = kernels_for(device.type)
    if device.type != "cpu" and device.index >= kernels.device_count():
        raise RuntimeError(f"there is no {device}: this machine has {kernels.device_count()}")
    return kernels
