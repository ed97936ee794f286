"""Starts the backend once, in a process of its own, before any case relies on it."""

from __future__ import annotations

import sys
import traceback
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import metadata
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import spec_ref
from conformance.harness.kernel_calls import keeps_default, kernels_of
from conformance.model.outcome import Description
from conformance.numerics.checks import bounded
from conformance.runner.processes import Child, Lost, log_of, watchdog
from spec_ref import Backend, BackendUnavailable
from spec_ref.backend import ENTRY_POINT_GROUP, KERNELS, OPERATORS, PRECISIONS

COPIED_DTYPES = ("float32", "uint8", "int8", "int64")
# Odd, and past a page and a thread block, since copies go wrong at their ends.
COPIED_SHAPES = ((1,), (3, 5), (7, 1231))
LONGEST_NAME = 300


@dataclass(frozen=True)
class Choice:
    """What the command line says of the backend."""

    name: str
    device: str | None
    preload: list[str]
    peer: str | None = None
    precisions: list[str] = field(default_factory=list)
    """Beyond the backend's own. Each is ``NAME`` or ``OPERATOR:NAME``."""

    def load(self) -> Backend:
        added = [pair for text in self.precisions for pair in _precisions_named(text)]
        backend = spec_ref.load_backend(self.name, self.device, self.preload)
        precisions = dict(backend.precisions)
        for operator, name in added:
            precisions[operator] = {*precisions.get(operator, ()), name}
        return replace(backend, precisions=precisions) if added else backend

    def load_peer(self) -> Backend | None:
        """``NAME`` or ``NAME@DEVICE``."""
        if self.peer is None:
            return None
        name, _, device = self.peer.partition("@")
        peer = spec_ref.load_backend(name, device or None)
        if peer.emulated:
            raise BackendUnavailable(f"--peer: {name} is emulated, so it has no speed to compare")
        return peer


def _precisions_named(text: str) -> list[tuple[str, str]]:
    every = {f"{o}:{name}": (o, name) for o, names in PRECISIONS.items() for name in names}
    if found := [pair for spelling, pair in every.items() if text in (spelling, pair[1])]:
        return found
    choices = dict.fromkeys([*(name for _, name in every.values()), *every])
    raise BackendUnavailable(f"--precision must be one of {', '.join(choices)}, got {text!r}")


def _name(text: object) -> str:
    return bounded(str(text), LONGEST_NAME)


def describe(backend: Backend) -> Description:
    """Plain data, so that reading it imports nothing of the backend's."""
    return Description(
        name=_name(backend.name),
        device=_name(backend.device),
        device_name=_name(backend.device_name),
        emulated=bool(backend.emulated),
        # A namespace other than the reference's may hold native code without saying so.
        isolate=bool(backend.isolate) or backend.flow is not spec_ref,
        known_failures={str(p): bounded(why) for p, why in backend.known_failures.items()},
        unsupported={str(p): bounded(why) for p, why in backend.unsupported.items()},
        kernel_variants=list(map(str, (backend.kernel_launches or dict)())),
        family_variants=list(map(str, backend.family_variants)),
        dtypes={
            operator: ["float32", *(d for d in backend.dtypes.get(operator, ()) if d != "float32")]
            for operator in OPERATORS
        },
        uses_host_memory=backend.uses_host_memory(),
        versions=_library_versions() | {_name(k): _name(v) for k, v in backend.versions.items()},
        channels_last=[kernel for kernel in KERNELS if backend.takes_channels_last(kernel)],
        absent_kernels=_absent_kernels(backend),
        precisions={
            operator: [name for name in names if name in backend.precisions[operator]]
            for operator, names in PRECISIONS.items()
            if backend.precisions.get(operator)
        },
    )


def _absent_kernels(backend: Backend) -> list[str]:
    if (kernels := kernels_of(backend)) is None:
        return []
    return [name for name in KERNELS if keeps_default(kernels, name)]


def _library_versions() -> dict[str, str]:
    """Of each library that the backend has imported, and of those that the cases will."""
    found = {}
    for name in ("pillow", "protobuf", "pytest"):
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    for name, module in list(sys.modules.items()):
        version = getattr(module, "__dict__", {}).get("__version__")
        is_library = name.isidentifier() and name[0] != "_" and name not in sys.stdlib_module_names
        if is_library and isinstance(version, str) and module is not spec_ref:
            found[name] = _name(version)
    for entry in metadata.entry_points(group=ENTRY_POINT_GROUP):
        if entry.dist and entry.module in sys.modules:
            found[entry.dist.name] = entry.dist.version
    return dict(sorted(found.items()))


def check_copies(backend: Backend) -> None:
    """Raise BackendUnavailable unless values come back from the device as they went."""
    flow, random = backend.flow, np.random.RandomState(0)
    for dtype in COPIED_DTYPES:
        for shape in COPIED_SHAPES:
            sent = (random.uniform(1, 127, shape)).astype(dtype)
            try:
                tensor = flow.tensor(sent.copy(), dtype=getattr(flow, dtype), device=backend.device)
                backend.synchronize()
                problem = _difference(np.asarray(tensor.cpu().numpy()), sent)
            except Exception as error:
                problem = f"raised {type(error).__name__}: {error}"
            if problem:
                raise BackendUnavailable(
                    f"preflight: backend {backend.name!r} cannot copy to device "
                    f"{backend.device!r} and back: {dtype}{list(shape)} {problem}"
                )


def _difference(got: np.ndarray, sent: np.ndarray) -> str:
    if (got.shape, got.dtype) != (sent.shape, sent.dtype):
        return f"came back as {got.dtype}{list(got.shape)}"
    wrong = np.flatnonzero(got != sent)
    if wrong.size:
        return f"came back with {got.flat[wrong[0]]} for {sent.flat[wrong[0]]} at {wrong[0]}"
    return ""


def started(choice: Choice) -> tuple[Backend, Description]:
    """In the process that is to hold the backend. Whatever goes wrong is a BackendUnavailable."""
    try:
        backend = choice.load()
        check_copies(backend)
        description = describe(backend)
        if peer := choice.load_peer():
            check_copies(peer)
        return backend, description
    except BackendUnavailable:
        raise
    except (Exception, SystemExit):
        trail = traceback.format_exc()
        raise BackendUnavailable(f"backend {choice.name!r} failed to start:\n{trail}") from None


def answer(pipe: Connection, choice: Choice, seconds: float | None) -> Backend | None:
    """Start the backend in a `Child`, and tell the parent how that went."""
    try:
        with watchdog(seconds):
            backend, description = started(choice)
    except BackendUnavailable as error:
        pipe.send(str(error))
        return None
    pipe.send(description)
    return backend


def await_answer(child: Child, choice: Choice, seconds: float | None) -> Description:
    try:
        found = child.receive(seconds)
    except Lost as lost:
        found = f"preflight: backend {choice.name!r} crashed or hung while it started: {lost}"
    if isinstance(found, str):
        raise BackendUnavailable(bounded(found))
    return found


def start(choice: Choice, scratch: Path, seconds: float) -> Child:
    return Child(answer, choice, seconds, scratch=scratch, log=log_of(scratch, "preflight"))


def run(choice: Choice, scratch: Path, seconds: float) -> Description:
    with start(choice, scratch, seconds) as child:
        return await_answer(child, choice, seconds)
