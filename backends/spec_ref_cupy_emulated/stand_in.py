"""A stand-in for a machine's GPUs. Its methods replace CuPy's CUDA entry points of the same names.

Work is done at once, so streams and events have nothing to wait for. An entry point that is not
here still goes to the real CUDA runtime, which reports that there is no driver.
"""

from __future__ import annotations

import ctypes
import importlib
import itertools
import math
import os
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from spec_ref import BackendUnavailable
from spec_ref_cupy_emulated import emulator
from spec_ref_cupy_emulated.device_memory import DeviceMemory
from spec_ref_cupy_emulated.emulator import EmulatedKernel, KernelFault, Manner, Site, Traffic

NAME = "CPU emulator (no GPU)"
CUDA_VERSION = 13000
CAPACITY = 80 * 2**30
OUT_OF_MEMORY = 2
# By cudaDeviceAttr.
MULTIPROCESSORS = 16
ATTRIBUTES = {
    1: emulator.MAX_THREADS,
    8: emulator.DEFAULT_DYNAMIC_SHARED,
    10: 32,  # warp size
    75: 9,  # compute capability, major
    76: 0,  # and minor
    97: emulator.MAX_DYNAMIC_SHARED,
}
HOST_TO_DEVICE, DEVICE_TO_HOST, DEVICE_TO_DEVICE, INFERRED = 1, 2, 3, 4
UNREGISTERED_MEMORY, DEVICE_MEMORY = 0, 2
MAX_DYNAMIC_SHARED_ATTRIBUTE = 8


class LaunchRecord(NamedTuple):
    expression: str
    traffic: dict[int, Traffic]
    blocks: int
    block: tuple[int, ...]
    shared_bytes: int
    device: int
    stream: int
    sites: list[Site]


class CopyRecord(NamedTuple):
    kind: int
    size: int
    from_pinned: bool
    stream: int


class _HostThread(threading.local):
    """As in CUDA, each thread starts on device 0, and has no context until it needs one."""

    device = 0
    has_context = False


def _device_count() -> int:
    text = os.getenv("SPEC_REF_EMULATOR_DEVICES") or "1"
    if not text.isdecimal() or int(text) < 1:
        raise BackendUnavailable(f"SPEC_REF_EMULATOR_DEVICES must be 1 or more, got {text!r}")
    return int(text)


class StandIn:
    def __init__(self) -> None:
        self.memory = DeviceMemory()
        self.manner = Manner(reverse=os.getenv("SPEC_REF_EMULATOR_ORDER") == "reverse")
        # So few make small inputs take grid-stride loops round again.
        self.multiprocessors = 2
        self.devices, self.capacity = _device_count(), CAPACITY
        self.recent_launches: deque[LaunchRecord] = deque(maxlen=64)
        self.recent_copies: deque[CopyRecord] = deque(maxlen=64)
        self.waits = 0
        """How often the host has waited for a device, a stream or an event."""
        self.contexts: set[int] = set()
        """The devices that were set or given work. On a GPU, each would cost a context's memory."""
        self._thread = _HostThread()
        self._device_of_allocation: dict[int, int] = {}
        self._handles = itertools.count(0x1000)
        self._pinned: dict[int, Any] = {}
        self._programs: dict[int, tuple[str, dict[str, str]]] = {}
        self._kernels: dict[int, EmulatedKernel] = {}

    def compiling(self, compile_module: Callable[..., Any]) -> Callable[..., Any]:
        """Wrap CuPy's compiler, to learn the source of each module. NVRTC still builds it too."""

        def compile_and_note(source: str, *args: Any, **kwargs: Any) -> Any:
            if "cupy/carray.cuh" in source:
                raise KernelFault(
                    "one of CuPy's own kernels was launched, by astype, fill, copy or an array "
                    "expression; the emulator runs only raw kernels"
                )
            module = compile_module(source, *args, **kwargs)
            expressions = {mangled: name for name, mangled in (module.mapping or {}).items()}
            self._programs[module.ptr] = source, expressions
            return module

        return compile_and_note

    def _ensure_context(self, *arguments: Any) -> None:
        self._thread.has_context = True
        self.contexts.add(self._thread.device)

    def _new_handle(self, *arguments: Any) -> int:
        self._ensure_context()
        return next(self._handles)

    def _done_already(self, *arguments: Any) -> None:
        return None

    def _wait(self, *arguments: Any) -> None:
        self._ensure_context()
        self.waits += 1

    def _zero(self, *arguments: Any) -> int:
        return 0

    # The device

    streamIsCapturing = streamQuery = eventQuery = streamGetFlags = streamGetPriority = _zero
    deviceSynchronize = streamSynchronize = eventSynchronize = _wait
    eventRecord = streamWaitEvent = _ensure_context
    streamDestroy = eventDestroy = moduleUnload = _done_already
    streamCreate = streamCreateWithFlags = streamCreateWithPriority = _new_handle
    eventCreate = eventCreateWithFlags = moduleLoadData = _new_handle

    def getDeviceCount(self) -> int:
        return self.devices

    def getDevice(self) -> int:
        return self._thread.device

    ctxGetDevice = getDevice

    def ctxGetCurrent(self) -> int:
        return self._thread.device + 1 if self._thread.has_context else 0

    def setDevice(self, device: int) -> None:
        if not 0 <= device < self.devices:
            raise ValueError(f"the emulator has {self.devices} device; there is no device {device}")
        self._thread.device = device
        self._ensure_context()

    def driverGetVersion(self) -> int:
        return CUDA_VERSION

    runtimeGetVersion = driverGetVersion

    def deviceGetAttribute(self, attribute: int, device: int) -> int:
        return (
            self.multiprocessors if attribute == MULTIPROCESSORS else ATTRIBUTES.get(attribute, 0)
        )

    def getDeviceProperties(self, device: int) -> dict[str, bytes]:
        return {"name": NAME.encode()}

    def eventElapsedTime(self, start: int, end: int) -> float:
        raise RuntimeError("the emulator keeps no time: its speed says nothing of a GPU's")

    # Memory

    def malloc(self, size: int) -> int:
        if self.memory.in_use + size > self.capacity:
            raise importlib.import_module("cupy").cuda.runtime.CUDARuntimeError(OUT_OF_MEMORY)
        self._ensure_context()
        address = self.memory.allocate(size)
        self._device_of_allocation[address] = self._thread.device
        return address

    def free(self, address: int) -> None:
        self.memory.free(address)
        del self._device_of_allocation[address]

    def _device_of(self, address: int) -> int:
        """The current device, for memory that is not from `malloc`."""
        begin = found.begin if (found := self.memory.find(address)) else 0
        return self._device_of_allocation.get(begin, self._thread.device)

    def hostAlloc(self, size: int, flags: int) -> int:
        self._ensure_context()
        buffer = ctypes.create_string_buffer(size)
        self._pinned[ctypes.addressof(buffer)] = buffer
        return ctypes.addressof(buffer)

    def freeHost(self, address: int) -> None:
        del self._pinned[address]

    def pointerGetMemoryType(self, address: int) -> int:
        return DEVICE_MEMORY if self.memory.find(address) else UNREGISTERED_MEMORY

    def pointerGetAttributes(self, address: int) -> Any:
        attributes = importlib.import_module("cupy").cuda.runtime.PointerAttributes
        return attributes(self._device_of(address), address, 0, self.pointerGetMemoryType(address))

    def memcpy(self, destination: int, source: int, size: int, kind: int, stream: int = 0) -> None:
        self._ensure_context()
        ends = ((destination, HOST_TO_DEVICE), (source, DEVICE_TO_HOST))
        for address, direction in ends:
            if kind in (direction, DEVICE_TO_DEVICE) or self.memory.find(address):
                self.memory.checked(address, size)
        if kind == INFERRED:
            on_device = [self.memory.find(address) is not None for address, _ in ends]
            kind = HOST_TO_DEVICE * on_device[0] + DEVICE_TO_HOST * on_device[1]
        is_pinned = any(0 <= source - begin < len(held) for begin, held in self._pinned.items())
        self.recent_copies.append(CopyRecord(kind, size, is_pinned, stream))
        ctypes.memmove(destination, source, size)

    def memset(self, address: int, value: int, size: int, stream: int = 0) -> None:
        self._ensure_context()
        ctypes.memset(self.memory.checked(address, size), value, size)

    memcpyAsync, memsetAsync = memcpy, memset

    # Kernels

    def moduleGetFunction(self, module: int, name: str) -> int:
        if module not in self._programs:
            raise KernelFault(f"{name} comes from a binary, and the emulator needs its source")
        source, expressions = self._programs[module]
        handle = self._new_handle()
        self._kernels[handle] = EmulatedKernel(source, expressions.get(name, name), self.memory)
        return handle

    def funcSetAttribute(self, function: int, attribute: int, value: int) -> None:
        if attribute == MAX_DYNAMIC_SHARED_ATTRIBUTE:
            if value > emulator.MAX_DYNAMIC_SHARED:
                raise KernelFault(f"no GPU has {value} bytes of shared memory for a block")
            self._kernels[function].dynamic_shared_limit = value

    def launchKernel(self, function: int, *launch: int) -> None:
        kernel = self._kernels[function]
        grid, block, (shared_bytes, stream, arguments, _) = launch[:3], launch[3:6], launch[6:]
        self._ensure_context()
        for position, pointer in kernel.pointers(arguments).items():
            if (owner := self._device_of(pointer)) != self._thread.device:
                raise KernelFault(
                    f"{kernel.expression}: argument {position} is on device {owner}, "
                    f"but the launch is on device {self._thread.device}"
                )
        traffic = kernel.launch_packed(grid, block, arguments, shared_bytes, self.manner)
        self.recent_launches.append(
            LaunchRecord(
                kernel.expression,
                traffic,
                math.prod(grid),
                block,
                shared_bytes,
                self._thread.device,
                stream,
                kernel.sites,
            )
        )
