"""Builds shared libraries with g++, and keeps them on disk by content."""

from __future__ import annotations

import fcntl
import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from spec_ref import BackendUnavailable

NATIVE = Path(__file__).parent / "native"
COMMON_FLAGS = ("-std=gnu++17", "-fPIC", f"-I{NATIVE}")
DIGEST_BYTES = hashlib.sha256().digest_size


class CompileError(RuntimeError):
    """g++ refused a source."""


class AssemblyEdit(NamedTuple):
    """The arguments of ``re.sub``, for the compiler's output."""

    pattern: str
    replacement: str


@cache
def compiler() -> str:
    path = shutil.which("g++")
    if path is None:
        raise BackendUnavailable(
            "the emulator needs g++, and there is none on PATH (Debian and Ubuntu: apt install g++)"
        )
    return path


@cache
def native_macros() -> frozenset[str]:
    """The names that g++ defines for this CPU, among which are its features."""
    try:
        definitions = _run(compiler(), "-march=native", "-dM", "-E", "-xc++", "-")
    except CompileError:
        return frozenset()
    return frozenset(line.split()[1] for line in definitions.splitlines())


@cache
def cache_directory() -> Path:
    base = os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache"
    directory = Path(base, "oneflow-nn-spec", "emulator")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return Path(tempfile.mkdtemp(prefix="oneflow-nn-spec-"))
    return directory


@cache
def _fingerprint() -> bytes:
    """Everything besides its own source and flags on which a build depends."""
    version = _run(compiler(), "--version") + _run(compiler(), "-dumpmachine")
    return version.encode() + b"".join(path.read_bytes() for path in sorted(NATIVE.iterdir()))


def _run(*command: str | Path, source: str = "") -> str:
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise CompileError(f"{Path(command[0]).name} failed:\n{result.stderr}")
    return result.stdout


def build(
    source: str, flags: Sequence[str], link: Sequence[str] = (), edit: AssemblyEdit | None = None
) -> Path:
    """The library for `source`. Linking is apart, so that `flags` pull in no sanitizer runtime."""
    recipe = repr((source, flags, link, edit))
    key = hashlib.sha256(_fingerprint() + recipe.encode()).hexdigest()[:24]
    library = cache_directory() / f"{key}.so"
    # Workers often want the same kernel at once; one builds it while the others wait.
    with library.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _is_whole(library):
            with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
                compiled, linked = Path(scratch, "unit.o"), Path(scratch, "unit.so")
                options = (*COMMON_FLAGS, *flags, "-xc++", "-S", "-", "-o", "-")
                assembly = _run(compiler(), *options, source=source)
                if edit is not None:
                    assembly = re.sub(edit.pattern, edit.replacement, assembly)
                _run(compiler(), "-xassembler", "-c", "-", "-o", compiled, source=assembly)
                _run(compiler(), "-shared", compiled, *link, "-o", linked)
                content = linked.read_bytes()
                linked.write_bytes(content + hashlib.sha256(content).digest())
                linked.replace(library)
    return library


def _is_whole(library: Path) -> bool:
    """Loading a damaged library can crash, so each ends in a digest, which the loader ignores."""
    try:
        content = library.read_bytes()
    except OSError:
        return False
    return hashlib.sha256(content[:-DIGEST_BYTES]).digest() == content[-DIGEST_BYTES:]


@cache
def source_lines(library: Path, offset: int) -> tuple[str, ...]:
    """Where an instruction came from, innermost call first. Empty without addr2line."""
    try:
        # The offset is a return address, so the call itself is just before it.
        text = _run("addr2line", "-i", "-s", "-e", library, hex(offset - 1))
    except (OSError, CompileError):
        return ()
    return tuple(re.findall(r"^(?!cuda_shim\.h)[^\s?]+:\d+", text, flags=re.MULTILINE))
