"""Running a file that imports ``oneflow`` or ``spec_ref``, with any namespace in their place."""

from __future__ import annotations

import builtins
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

NAMES = ("oneflow", "spec_ref")
IMPORT = builtins.__import__


def _package(name: str) -> str:
    return name.partition(".")[0]


class _Absent(type):
    """What the namespace lacks. It can be named and derived from, and no more."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _Absent(f"{cls.__name__}.{name}", (), {})

    def __call__(cls, *arguments: Any, **named: Any) -> Any:
        raise NotImplementedError(f"{cls.__mro__[-2].__name__} is not in the specification")

    __instancecheck__ = __call__


def _member(holder: Any, name: str) -> Any:
    found = getattr(holder, name, None)
    owner = getattr(holder, "__name__", "").replace("spec_ref", "oneflow")
    return _Absent(f"{owner}.{name}", (), {}) if found is None else found


class _Overlay:
    def __init__(self, namespace: Any, members: dict[str, Any]) -> None:
        self._namespace = namespace
        vars(self).update(members)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._namespace, name)


class ModelFile:
    """One process may hold several of a file, each with a namespace of its own.

    So each has its own copy of every package that imports the namespace, or imports such a package.
    """

    def __init__(self, path: Path, flow: Any) -> None:
        self._path, self._flow = path, flow
        # Not the file's own name, which may be that of a library.
        self.names = ModuleType(name := f"model_{path.stem}".replace(".", "_"))
        self.names.__file__ = str(path)
        self._shared = set(map(_package, sys.modules))
        self._packages, self._modules = {name}, {name: self.names}
        with self.running():
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(self.names))

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        importer, package = _package((globals or {}).get("__name__") or ""), _package(name)
        if level or not importer or importer in self._shared:
            return IMPORT(name, globals, locals, fromlist, level)
        if package not in NAMES or self._flow is sys.modules.get(package):
            found = IMPORT(name, globals, locals, fromlist, level)
        else:
            found = self._redirected(name, fromlist)
        if package in NAMES or package in self._packages:
            self._packages.add(importer)
        return found

    def _redirected(self, name: str, fromlist: Any) -> Any:
        """A library may import more of OneFlow than its model uses, so that fails only on use."""
        path = name.split(".")
        parts = list(accumulate(path[1:], _member, initial=self._flow))
        if fromlist:
            return _Overlay(parts[-1], {n: _member(parts[-1], n) for n in fromlist if n != "*"})
        found = parts.pop()
        for holder, member in zip(parts[::-1], path[::-1], strict=False):
            found = (
                holder
                if getattr(holder, member, None) is found
                else _Overlay(holder, {member: found})
            )
        return found

    @contextmanager
    def running(self) -> Iterator[None]:
        """For any call of the file's code, since a function too may import."""
        others = self._withdrawn()
        sys.modules.update(self._modules)
        sys.path.insert(0, folder := str(self._path.parent))
        try:
            with mock.patch.object(builtins, "__import__", self._import):
                yield
        finally:
            sys.path.remove(folder)
            self._modules = self._withdrawn()
            sys.modules.update(others)

    def _withdrawn(self) -> dict[str, ModuleType]:
        names = [name for name in list(sys.modules) if _package(name) in self._packages]
        return {name: sys.modules.pop(name) for name in names}
