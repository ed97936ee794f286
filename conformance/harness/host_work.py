"""Finding out whether a device computes a layer itself."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from spec_ref import DeviceKernels
from spec_ref.functions.gathering import indices_on_host
from spec_ref.kernels.linear_memory import LinearMemory
from spec_ref.kernels.operators import OPERATORS, Operator

# The functions behind the formulas. A backend may call the other helpers in their files.
ENTRY_POINTS = ("forward", "backward", "of_slices")
BY_DEFAULT = "the default of "


def _default_under_way(frame: FrameType | None) -> str:
    """The plumbing that the device has left to the host, if `frame` is a part of that."""
    caller = frame and frame.f_back
    while caller is not None:
        module, name = caller.f_globals.get("__name__"), caller.f_code.co_name
        if (module, name) == (Operator.__module__, "absent"):
            return caller.f_locals["kernel"].name
        if module == DeviceKernels.__module__ or caller.f_code is indices_on_host.__code__:
            return name
        caller = caller.f_back
    return ""


@contextmanager
def noting_host_work(found: list[str]) -> Iterator[None]:
    """Note each call of the oracle, and each copy out of a device with memory of its own."""
    oracle = {
        (kernel.formula.__module__, name)
        for operator in OPERATORS.values()
        for kernel in operator.kernels
        for name in (kernel.name, *ENTRY_POINTS)
    }

    def add(frame: FrameType, work: str) -> None:
        default = _default_under_way(frame)
        found.append(BY_DEFAULT + default if default else work)

    def note(frame: FrameType, event: str, argument: object) -> None:
        if event != "call":
            return
        name, module = frame.f_code.co_name, frame.f_globals.get("__name__")
        if (module, name) in oracle:
            add(frame, f"{module}.{name}")
        elif name == "to_host" and isinstance(kernels := frame.f_locals.get("self"), DeviceKernels):
            # A counter, such as a batch norm's, is plumbing, which may go through the host.
            is_counter = any(
                getattr(value, "shape", None) == () and value.dtype.kind == "i"
                for value in frame.f_locals.values()
            )
            if not (kernels.uses_host_memory or is_counter):
                add(frame, f"{type(kernels).__name__}.to_host")
        elif name == "copy_to_host" and isinstance(frame.f_locals.get("self"), LinearMemory):
            # Its own copies between views may go through the host, and are plumbing.
            caller = frame.f_back and frame.f_back.f_globals.get("__name__")
            if caller != LinearMemory.__module__:
                add(frame, "LinearMemory.copy_to_host")

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(previous)
