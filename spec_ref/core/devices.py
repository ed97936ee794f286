"""Device names, and the registry that finds each type's kernels on first use."""

from __future__ import annotations

import importlib.util
import pkgutil
import re
from collections.abc import Callable
from importlib.metadata import entry_points

from spec_ref.core.ranks import local_rank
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
_devices: dict[tuple[str, int], Device] = {}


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


def parse_device(name: object) -> tuple[str, int | None]:
    """The type, which must be a known one, and the index if `name` has one."""
    if not isinstance(name, (str, Device)):
        raise TypeError(f"a device is named by a str, got {name!r}")
    match = re.fullmatch(r"(\w+)(?::(\d+))?", str(name))
    if match is None:
        raise RuntimeError(f"{name!r} is not a device; write one such as 'cpu' or 'cuda:0'")
    _factory(match[1])
    return match[1], None if match[2] is None else int(match[2])


def _default_index(type: str) -> int:
    """The local rank, as in OneFlow's device.cpp. Here ranks may outnumber the devices."""
    if type == "cpu" or (rank := local_rank()) == 0:
        return 0
    try:
        return rank % max(kernels_for(type).device_count(), 1)
    except RuntimeError:
        # A device that this machine lacks can be named. Its first use raises.
        return rank


class Device:
    """Where a tensor lives: ``device("cpu")``, ``device("cuda:1")`` or ``device("cuda", 1)``.

    Without an index it is this rank's own device, and so the first in a single process.
    There is one object for each device, so they compare by identity.
    """

    __slots__ = ("_index", "_type")
    _type: str
    _index: int

    def __new__(cls, type: str | Device, index: int | None = None) -> Device:
        name, named_index = parse_device(type)
        if index is not None and named_index is not None:
            raise RuntimeError(f"the device index is given twice: {type!r} and {index}")
        if index is not None and (not isinstance(index, int) or index < 0):
            raise RuntimeError(f"a device index is an int from 0, got {index!r}")
        if index is None:
            index = _default_index(name) if named_index is None else named_index
        if (known := _devices.get((name, index))) is not None:
            return known
        new = super().__new__(cls)
        new._type, new._index = name, int(index)
        return _devices.setdefault((name, index), new)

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
