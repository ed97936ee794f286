"""The library of a package: compiled when what it is made from has changed, or else prebuilt.

Contents decide, not dates, since a file that is put back may be older than its library.
"""

from __future__ import annotations

import filecmp
import glob
import hashlib
import json
import os
import platform
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from importlib import metadata
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from spec_ref.backend import BackendUnavailable

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

SETTINGS = "build.toml"


@dataclass(frozen=True)
class Settings:
    compiler: str = "cc"
    sources: Sequence[str] = ()
    flags: Sequence[str] = ()
    link: Sequence[str] = ()
    library: str = ""


def library(package: Path) -> Path:
    """The shared library that stands for the package as it is now."""
    _require_installed_copy_is_current(package)
    settings = _settings(package / SETTINGS)
    sources = _sources(package, settings.sources)
    if settings.library:
        return _prebuilt(package / settings.library, [package / source for source in sources])
    if not sources:
        raise BackendUnavailable(f"{package / SETTINGS} needs sources, or else a library")
    return _compiled(package, settings, sources)


def _settings(path: Path) -> Settings:
    def expanded(text: str) -> str:
        def value(variable: re.Match[str]) -> str:
            if variable[1] not in os.environ:
                raise ValueError(
                    f"it uses the environment variable {variable[1]}, which is not set"
                )
            return os.environ[variable[1]]

        return re.sub(r"\$\{(\w+)\}", value, text)

    defaults = {field.name: field.default for field in fields(Settings)}
    try:
        found = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        for key, value in found.items():
            if key not in defaults:
                raise ValueError(f"{key} is not one of {', '.join(defaults)}")
            is_list = defaults[key] == ()
            items = value if isinstance(value, list) else [value]
            if isinstance(value, list) != is_list or not all(isinstance(i, str) for i in items):
                raise ValueError(f"{key} must be a {'list of strings' if is_list else 'string'}")
            found[key] = list(map(expanded, items)) if is_list else expanded(value)
        if not shlex.split(found.get("compiler", Settings.compiler)):
            raise ValueError("compiler is empty")
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise BackendUnavailable(f"cannot use {path}: {reason}") from None
    return Settings(**found)


def _sources(package: Path, patterns: Sequence[str]) -> list[str]:
    found: list[str] = []
    for pattern in patterns:
        if not (matches := glob.glob(pattern, root_dir=package, recursive=True)):
            raise BackendUnavailable(f"{package / SETTINGS}: no file matches the source {pattern}")
        found += sorted(matches)
    return list(dict.fromkeys(found))


def _prebuilt(path: Path, sources: Sequence[Path]) -> Path:
    if not path.is_file():
        raise BackendUnavailable(f"{SETTINGS} names the library {path}, which is not a file")
    for source in sources:
        if source.stat().st_mtime > path.stat().st_mtime:
            raise BackendUnavailable(
                f"{source} is newer than {path}: build that again, or, if it is not made from this "
                f"file, correct the sources in {SETTINGS}"
            )
    return path


def _compiled(package: Path, settings: Settings, sources: Sequence[str]) -> Path:
    compiler = shlex.split(settings.compiler)
    command = [*compiler, *settings.flags, *sources]
    # The preprocessor's output covers every header, the SDK's too.
    key = hashlib.sha256(_run([*command, "-E"], package))
    key.update(repr((command, settings.link)).encode() + _run([*compiler, "--version"], package))
    for path in _linked_files(package, [*command[1:], *settings.link]):
        key.update(path.read_bytes())

    folder = _cache_folder(package)
    built = folder / f"{key.hexdigest()[:32]}.so"
    if not built.exists():
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, built.name)
            _run([*command, *settings.link, "-o", str(draft)], package)
            draft.replace(built)
        for earlier in set(folder.glob("*.so")) - {built}:
            earlier.unlink(missing_ok=True)
    return built


def _run(command: Sequence[str], package: Path) -> bytes:
    try:
        done = subprocess.run(command, cwd=package, stdin=subprocess.DEVNULL, capture_output=True)
    except OSError as error:
        raise BackendUnavailable(
            f"cannot run the compiler {command[0]}: {error.strerror}. Install it, or name another "
            f"in {package / SETTINGS}"
        ) from None
    messages = done.stderr.decode(errors="replace")
    if done.returncode:
        raise BackendUnavailable(
            f"the C library does not build, in {package}:\n{messages}\n{shlex.join(command)}"
        )
    if "-o" in command:
        sys.stderr.write(messages)
    return done.stdout


def _linked_files(package: Path, arguments: Sequence[str]) -> Iterator[Path]:
    """The files that a command names, and the archives that its ``-l`` options may find."""
    words = [word for argument in arguments for word in re.split(r"[,=]|^@", argument)]

    def values(option: str) -> list[str]:
        pairs = zip(words, [*words[1:], ""], strict=True)
        return [word[2:] or following for word, following in pairs if word.startswith(option)]

    folders = [*values("-L"), *os.getenv("LIBRARY_PATH", "").split(os.pathsep)]
    folders += ["/usr/local/lib", "/usr/lib", "/usr/lib64", *glob.glob("/usr/lib/*-linux-gnu")]
    archives = [name[1:] if name.startswith(":") else f"lib{name}.a" for name in values("-l")]
    for name in (*words, *(Path(folder, archive) for folder in folders for archive in archives)):
        # A shared library is read when it is loaded, so it is never out of date.
        if os.path.isfile(path := package / name) and ".so" not in path.suffixes:
            yield path


def _cache_folder(package: Path) -> Path:
    """One for each machine, since a home folder may be shared, and flags may fit the processor."""
    owner = hashlib.sha256(os.fsencode(f"{platform.node()} {package}")).hexdigest()[:16]
    with suppress(OSError, RuntimeError):
        base = os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache"
        folder = Path(base, "oneflow-nn-spec", "c-sdk", f"{package.name}-{owner}").absolute()
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
        return folder
    raise BackendUnavailable("cannot write in the user's cache folder: set XDG_CACHE_HOME")


def _require_installed_copy_is_current(package: Path) -> None:
    """Without ``-e``, pip installs a copy, which later edits of the original do not reach."""
    for installed in metadata.distributions(name=package.name, path=[str(package.parent)]):
        origin = json.loads(installed.read_text("direct_url.json") or "{}")
        if "dir_info" not in origin:
            continue
        project = Path(url2pathname(urlsplit(origin["url"]).path))
        if not (original := project / package.name).is_dir():
            continue
        for name in sorted(_files(original) | _files(package)):
            both = original / name, package / name
            if not (all(map(Path.exists, both)) and filecmp.cmp(*both, shallow=False)):
                raise BackendUnavailable(
                    f"{both[0]} has changed since it was installed: run "
                    f"`pip install {shlex.quote(str(project))}` again, or with -e"
                )


def _files(folder: Path) -> set[Path]:
    """But for those that Python and editors leave."""
    names = (path.relative_to(folder) for path in folder.rglob("*[!~#]") if path.is_file())
    return {n for n in names if not any(p.startswith((".", "__pycache__")) for p in n.parts)}
