"""Starts the backend once, in a process of its own, before any case relies on it."""

from __future__ import annotations

import faulthandler
import json
import os
import subprocess
import sys
import traceback
from contextlib import suppress
from dataclasses import asdict, dataclass
from importlib import metadata
from pathlib import Path

import numpy as np

import spec_ref
from conformance.checks import printable
from spec_ref import Backend, BackendUnavailable
from spec_ref.backend import ENTRY_POINT_GROUP, OPERATORS
from spec_ref.core.ranks import LAUNCHER_PREFIXES, LOCAL_RANK_VARIABLE, local_rank

COPIED_DTYPES = ("float32", "uint8", "int8", "int64")
# Odd, and past a page and a thread block, since copies go wrong at their ends.
COPIED_SHAPES = ((1,), (3, 5), (7, 1231))
LOG_LINES_SHOWN = 25


@dataclass(frozen=True)
class Choice:
    """What the command line says of the backend."""

    name: str
    device: str | None
    preload: list[str]
    peer: str | None = None

    def load(self) -> Backend:
        return spec_ref.load_backend(self.name, self.device, self.preload)

    def load_peer(self) -> Backend | None:
        """``NAME`` or ``NAME@DEVICE``."""
        if self.peer is None:
            return None
        name, _, device = self.peer.partition("@")
        peer = spec_ref.load_backend(name, device or None)
        if peer.emulated:
            raise BackendUnavailable(f"--peer: {name} is emulated, so it has no speed to compare")
        return peer


@dataclass(frozen=True)
class Description:
    """What the supervising process needs to know of a backend that it never loads."""

    name: str
    device: str
    device_name: str
    emulated: bool
    isolate: bool
    known_failures: dict[str, str]
    unsupported: dict[str, str]
    kernel_variants: list[str]
    dtypes: dict[str, list[str]]
    """For each operator, float32 first."""
    uses_host_memory: bool
    versions: dict[str, str]


def describe(backend: Backend) -> Description:
    return Description(
        name=backend.name,
        device=backend.device,
        device_name=printable(backend.device_name),
        emulated=backend.emulated,
        # A namespace other than the reference's may hold native code without saying so.
        isolate=backend.isolate or backend.flow is not spec_ref,
        known_failures={p: printable(why) for p, why in backend.known_failures.items()},
        unsupported=dict(backend.unsupported),
        kernel_variants=list(backend.kernel_launches() if backend.kernel_launches else ()),
        dtypes={
            operator: ["float32", *(d for d in backend.dtypes.get(operator, ()) if d != "float32")]
            for operator in OPERATORS
        },
        uses_host_memory=backend.uses_host_memory(),
        versions=_library_versions() | {str(k): str(v) for k, v in backend.versions.items()},
    )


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
            found[name] = str(version)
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


def child_environment() -> dict[str, str]:
    """A child process can import whatever this one can, and does not take itself for a rank."""
    kept = {name: v for name, v in os.environ.items() if not name.startswith(LAUNCHER_PREFIXES)}
    # It still uses this rank's device.
    kept[LOCAL_RANK_VARIABLE] = str(local_rank())
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    # The working folder must not come before those: it may have a "conformance" of its own.
    return {**kept, "PYTHONPATH": paths, "PYTHONSAFEPATH": "1"}


def log_tail(path: Path) -> str:
    """The last words of a process: up to the innermost frames of faulthandler's traceback."""
    lines = path.read_text(errors="replace").splitlines() if path.exists() else []
    told = [
        line[:300]
        for line in lines
        if line.strip()
        and not line.startswith("Extension modules:")
        and not any(f"{os.sep}{name}{os.sep}" in line for name in ("_pytest", "pluggy", "execnet"))
    ]
    if len(told) > 2 * LOG_LINES_SHOWN:
        told[LOG_LINES_SHOWN:-LOG_LINES_SHOWN] = ["..."]
    return "\n".join(told)


def run(choice: Choice, scratch: Path, seconds: float) -> Description:
    answer, log = scratch / "preflight.json", scratch / "preflight.log"
    command = [
        sys.executable,
        "-m",
        __name__,
        json.dumps(asdict(choice)),
        str(answer),
        str(seconds),
    ]
    with log.open("w") as output:
        child = subprocess.run(
            command, stdout=output, stderr=output, env=child_environment(), check=False
        )
    if not answer.exists():
        raise BackendUnavailable(
            f"preflight: backend {choice.name!r} crashed or hung while it started "
            f"(exit status {child.returncode}):\n{log_tail(log)}"
        )
    found = json.loads(answer.read_text())
    if "error" in found:
        raise BackendUnavailable(found["error"])
    return Description(**found)


def _answer(choice: Choice) -> dict[str, object]:
    try:
        backend = choice.load()
        check_copies(backend)
        description = describe(backend)
        if peer := choice.load_peer():
            check_copies(peer)
        return asdict(description)
    except BackendUnavailable as error:
        return {"error": str(error)}
    except Exception:
        return {"error": f"backend {choice.name!r} failed to start:\n{traceback.format_exc()}"}


if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.dump_traceback_later(float(sys.argv[3]), exit=True)
    Path(sys.argv[2]).write_text(json.dumps(_answer(Choice(**json.loads(sys.argv[1])))))
