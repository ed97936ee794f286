"""Backends with one fault each. A class's docstring says what its fault is."""

import importlib
import pkgutil
from dataclasses import replace
from typing import NamedTuple

from spec_ref import DeviceKernels
from spec_ref.kernels.host import OracleKernels
from tests.running import with_classes, with_kernels, with_replaced


class Fault(NamedTuple):
    name: str
    description: str
    clause: str
    """The one that is about this fault, and so must catch it."""
    cls: type
    path: str = ""

    def backend(self):
        if self.path:
            return with_replaced({self.path: self.cls})
        if issubclass(self.cls, DeviceKernels):
            return with_kernels(self.cls)
        backend = with_classes(**{self.cls.__name__: self.cls})
        if getattr(self.cls, "shows_off_the_cpu", False):
            return replace(backend, device=with_kernels(OracleKernels).device)
        return backend


_FAULTS = []


def caught_by(clause, path=""):
    """Registers a subclass of the oracle's kernels, or of a layer, which it then stands for.

    With `path`, such as ``optim.SGD``, it is the function or class that is to stand there.
    """

    def register(cls):
        _FAULTS.append(Fault(cls.__name__, " ".join(cls.__doc__.split()), clause, cls, path))
        if not (path or issubclass(cls, DeviceKernels)):
            layer = next(c for c in cls.__mro__ if "spec_ref" in c.__module__)
            cls.__name__ = getattr(cls, "stands_for", layer.__name__)
        return cls

    return register


def all_faults():
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return list(_FAULTS)
