"""Puts the stand-in under real CuPy.

CuPy links the CUDA runtime statically, so a replacement library cannot work. But its compiled
modules fetch each wrapper from a table of capsules, ``__pyx_capi__``, when they are imported. We
change those tables first. This is private to CuPy, and lasts as long as the process.
"""

from __future__ import annotations

import ctypes
import importlib
import re
import sys
from functools import cache
from typing import Any

from spec_ref import BackendUnavailable
from spec_ref_cupy_emulated import toolchain
from spec_ref_cupy_emulated.cublas import Cublas
from spec_ref_cupy_emulated.stand_in import StandIn

# Entry points in C rather than ctypes callbacks, which could neither pass an exception on to
# CuPy nor be called by its destructors while Python exits.
PREAMBLE = """
#include <stddef.h>
#include <stdint.h>
extern "C" {
struct PyObject;
PyObject* PyObject_CallMethod(PyObject*, const char*, const char*, ...);
PyObject* Py_BuildValue(const char*, ...);
long long PyLong_AsLongLong(PyObject*);
void Py_DecRef(PyObject*);
int Py_IsInitialized();
PyObject* stand_in;
}
using cudaMemcpyKind = int;

// On an error, Cython expects a null object, a null handle, or else -1.
template <class R> R unwrapped(PyObject* result) {
  if (result == nullptr) return sizeof(R) == sizeof(intptr_t) ? 0 : -1;
  const long long number = PyLong_AsLongLong(result);
  Py_DecRef(result);
  return number;
}
template <> PyObject* unwrapped(PyObject* result) { return result; }
"""

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(
    ("PyCapsule_New", ctypes.pythonapi)
)


def _entry_point(name: str, signature: str) -> str:
    """A C function with a capsule's signature, which calls the stand-in's method."""
    result, _, rest = signature.partition("(")
    result = "PyObject*" if "__pyx_obj" in result else result
    # What follows Cython's dispatch flag is optional, and left out.
    required = re.split(r",? ?int __pyx_skip_dispatch|\)", rest)[0]
    types = [] if required in ("", "void") else required.split(", ")
    codes = "".join("O" if "PyObject" in c_type else "L" for c_type in types)
    parameters = ", ".join(f"{c_type} a{i}" for i, c_type in enumerate(types))
    values = "".join(f", a{i}" if c == "O" else f", (long long)a{i}" for i, c in enumerate(codes))
    return f"""
extern "C" {result} entry_{name}({parameters}) {{
  if (!Py_IsInitialized()) return unwrapped<{result}>(Py_BuildValue("i", 0));
  return unwrapped<{result}>(PyObject_CallMethod(stand_in, "{name}", "({codes})"{values}));
}}"""


def _api_modules() -> list[Any]:
    try:
        return [
            importlib.import_module(f"cupy_backends.cuda.api.{n}") for n in ("runtime", "driver")
        ]
    except ImportError as error:
        raise BackendUnavailable(
            f"the emulator needs CuPy ({error}); pip install 'oneflow-nn-spec[emulated]'"
        ) from None


@cache
def install() -> StandIn:
    """Make the emulator this process's only GPU."""
    if "cupy" in sys.modules:
        raise BackendUnavailable(
            "cupy-emulated must be loaded before CuPy is imported and before any use of the "
            'device "cuda"; load it first, or in a process of its own'
        )
    toolchain.compiler()
    stand_in = StandIn()
    replaced = [
        (module, name, _capsule_name(capsule))
        for module in _api_modules()
        for name, capsule in module.__pyx_capi__.items()
        if hasattr(stand_in, name)
    ]
    entries = [_entry_point(name, ctypes.string_at(text).decode()) for _, name, text in replaced]
    library = ctypes.CDLL(str(toolchain.build(PREAMBLE + "".join(entries), ["-O1"])))
    ctypes.c_void_p.in_dll(library, "stand_in").value = id(stand_in)
    for module, name, signature in replaced:
        entry = ctypes.cast(getattr(library, f"entry_{name}"), ctypes.c_void_p)
        module.__pyx_capi__[name] = _new_capsule(entry, signature, None)
        setattr(module, name, getattr(stand_in, name))

    import cupy

    # The pool rounds sizes up and reuses memory, which would hide overruns and unwritten output.
    cupy.cuda.set_allocator(None)
    compiler = cupy.cuda.compiler
    compiler._compile_module_with_cache = stand_in.compiling(compiler._compile_module_with_cache)
    # CuPy loads cuBLAS when this attribute is first missed, so the real one is never looked for.
    vars(importlib.import_module("cupy_backends.cuda.libs"))["cublas"] = Cublas(stand_in)
    return stand_in
