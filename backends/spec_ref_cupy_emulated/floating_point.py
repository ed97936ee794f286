"""Makes g++'s arithmetic that of CuPy's build: multiply-adds fuse, and float32 subnormals flush.

A launch runs with x86's flags that flush subnormals (native/flushing.h). Those flush float64 too,
which a GPU never does, so a kernel's assembly is edited to clear them around each float64 step.
"""

from __future__ import annotations

import platform

from spec_ref_cupy_emulated import toolchain

# Conversions are left out: they flush on their float32 side, as a GPU's do.
_INSTRUCTION = r"v?(?:add|sub|mul|div|sqrt|min|max|round|u?comi|cmp\w*|fn?m(?:add|sub)\d+)[sp]d\t.*"
# The C library's float32 functions end in f. The hooks and C++ names begin with an underscore.
_LIBRARY_CALL = r"call\t[a-z]\w*(?<!f)@PLT"
_KEEP_FLOAT64 = toolchain.AssemblyEdit(
    pattern=rf"(?m)(?:^\t(?:{_INSTRUCTION}|{_LIBRARY_CALL})\n)+",
    replacement=r"\tldmxcsr .Lkeeping(%rip)\n\g<0>\tldmxcsr .Lflushing(%rip)\n",
)


def flushes() -> bool:
    return platform.machine() == "x86_64"


def fuses() -> bool:
    return "__FP_FAST_FMAF" in toolchain.native_macros()


def compiler_flags() -> tuple[str, ...]:
    fusing = (
        "-ffp-contract=fast",
        "--param=avoid-fma-max-bits=0",
        # The pass that fuses. -fexpensive-optimizations has it too, but also removes some loads.
        "-fenable-tree-widening_mul",
    )
    # FMA brings AVX, whose wide registers would slow each call of a hook.
    x86 = ("-mfma", "-mprefer-vector-width=128") if "__FMA__" in toolchain.native_macros() else ()
    return (*fusing, *x86, "-includeflushing.h")


def assembly_edit() -> toolchain.AssemblyEdit | None:
    return _KEEP_FLOAT64 if flushes() else None
