"""A loaded library: its entries, its statuses, and the memory of its device."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Callable
from ctypes import POINTER, c_char_p, c_int32, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from spec_ref.backend import BackendUnavailable
from spec_ref.c_sdk import abi
from spec_ref.kernels.linear_memory import LinearMemory

Entry = Callable[..., Any]

_MEMORY_ENTRIES = {
    "allocate": (c_int32, c_size_t, POINTER(c_void_p)),
    "free": (c_void_p,),
    "copy_to_device": (c_void_p, c_size_t, c_void_p, c_size_t),
    "copy_to_host": (c_void_p, c_void_p, c_size_t, c_size_t),
    "copy_on_device": (c_void_p, c_size_t, c_void_p, c_size_t, c_size_t),
}
# What a library with memory of its own cannot do without.
_ESSENTIAL = ("allocate", "free", "copy_to_device", "copy_to_host")
_CACHE_LINE = 64


def _text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


def _host_memory(alignment: int) -> dict[str, Entry]:
    """The memory entries of a library that has none. A handle is then a pointer, as from malloc."""
    system = ctypes.CDLL(None)
    system.posix_memalign.argtypes = POINTER(c_void_p), c_size_t, c_size_t
    system.free.argtypes, system.free.restype = (c_void_p,), None

    def allocate(index: int, size: int, handle: Any) -> int:
        failed = system.posix_memalign(handle, max(alignment, _CACHE_LINE), size)
        return abi.OUT_OF_MEMORY if failed else 0

    def copy(to: int, to_offset: int, of: int, of_offset: int, size: int) -> None:
        ctypes.memmove(to + to_offset, of + of_offset, size)

    return {
        "allocate": allocate,
        "free": system.free,
        "copy_to_device": lambda to, offset, of, size: copy(to, offset, of, 0, size),
        "copy_to_host": lambda to, of, offset, size: copy(to, 0, of, offset, size),
        "copy_on_device": copy,
    }


class LibraryMemory(LinearMemory):
    """The entries of ``prelude.h``. A handle is the integer value of the library's pointer."""

    def __init__(self, path: Path) -> None:
        try:
            self.digest = hashlib.sha256(path.read_bytes()).hexdigest()
            self._library = ctypes.CDLL(str(path))
        except OSError as error:
            raise BackendUnavailable(f"the C library cannot be loaded: {error}") from None
        self._require_version(path)
        self._message = self._entry("error_message", c_int32, returns=c_char_p)
        self._synchronize = self._entry("synchronize")
        self._failed_free = 0
        self._describe()
        self._memory = self._memory_entries()

    def _entry(self, name: str, *parameters: Any, returns: Any = c_int32) -> Entry | None:
        function = getattr(self._library, abi.PREFIX + name, None)
        if function is not None:
            function.argtypes, function.restype = parameters, returns
        return function

    def _check(self, name: str, status: int | None) -> None:
        if not status:
            return
        if status == abi.OUT_OF_MEMORY:
            raise MemoryError(f"{abi.PREFIX}{name} returned OFC_OUT_OF_MEMORY")
        if status == abi.UNSUPPORTED:
            raise RuntimeError(f"{abi.PREFIX}{name} returned OFC_UNSUPPORTED, as only a kernel may")
        message = _text(self._message(status)) if self._message else ""
        raise RuntimeError(
            f"{abi.PREFIX}{name} failed with status {status}: {message}".rstrip(": ")
        )

    def _require_version(self, path: Path) -> None:
        if (version := self._entry("abi_version")) is None:
            raise BackendUnavailable(
                f"{path} has no ofc_abi_version: compile it with ofc.h, and export the ofc_ symbols"
            )
        if version() != abi.VERSION:
            raise BackendUnavailable(
                f"{path} has version {version()} of the C interface, and this kit has version "
                f"{abi.VERSION}: build it with the ofc.h that `new NAME --c-sdk` writes now"
            )

    def _describe(self) -> None:
        found = abi.Description(alignment=1, device_count=1)
        if describe := self._entry("describe", POINTER(abi.Description)):
            try:
                self._check("describe", describe(found))
            except (RuntimeError, MemoryError) as error:
                raise BackendUnavailable(str(error)) from None
        if found.alignment.bit_count() != 1:
            raise BackendUnavailable(
                f"ofc_describe gives an alignment of {found.alignment}, which is no power of two"
            )
        if found.device_count < 1:
            raise BackendUnavailable(f"ofc_describe finds {found.device_count} devices")
        self.name, self.alignment, self._count = (
            _text(found.name),
            found.alignment,
            found.device_count,
        )
        self.versions = {_text(part): _text(version) for part, version in found.versions if part}
        self.emulated, self.one_process = found.emulated, found.one_process

    def _memory_entries(self) -> dict[str, Entry]:
        found = {name: self._entry(name, *types) for name, types in _MEMORY_ENTRIES.items()}
        present = {name: entry for name, entry in found.items() if entry is not None}
        if not present:
            return _host_memory(self.alignment)
        if missing := [abi.PREFIX + name for name in _ESSENTIAL if name not in present]:
            raise BackendUnavailable(
                f"the C library has {abi.PREFIX}{next(iter(present))}, so it also needs "
                f"{' and '.join(missing)}. To use the host's memory, leave out all five"
            )
        return present

    def _call(self, name: str, *arguments: Any) -> None:
        self._check(name, self._memory[name](*arguments))

    def device_count(self) -> int:
        return self._count

    def synchronize(self) -> None:
        if self._synchronize is not None:
            self._check("synchronize", self._synchronize())
        status, self._failed_free = self._failed_free, 0
        self._check("free", status)

    def allocate(self, size: int, index: int) -> int:
        if size >= 2**63:
            raise MemoryError(f"cannot allocate {size} bytes")
        handle = c_void_p()
        self._call("allocate", index, size, ctypes.byref(handle))
        return handle.value or 0

    def free(self, handle: int) -> None:
        # The collector calls this, and has nobody to raise an error to.
        self._failed_free = self._memory["free"](handle) or self._failed_free

    def copy_to_device(self, handle: int, offset: int, source: np.ndarray) -> None:
        self._call("copy_to_device", handle, offset, source.ctypes.data, len(source))

    def copy_to_host(self, destination: np.ndarray, handle: int, offset: int) -> None:
        self._call("copy_to_host", destination.ctypes.data, handle, offset, len(destination))

    def copy_on_device(
        self, destination: int, destination_offset: int, source: int, source_offset: int, size: int
    ) -> None:
        arguments = destination, destination_offset, source, source_offset, size
        if "copy_on_device" in self._memory:
            self._call("copy_on_device", *arguments)
        else:
            super().copy_on_device(*arguments)
