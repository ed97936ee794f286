"""Compiles kernels as CuPy would on a GPU, and reads the compiler's report and the PTX."""

import io
import re
from typing import NamedTuple

from tools.cuda_gate import machine_code

ARCHITECTURES = (75, 80, 90, 100, 120)
H100 = 90
REGISTERS_PER_MULTIPROCESSOR = 65536
# A warp's registers come in units of eight for each thread.
REGISTER_UNIT = 8


class Access(NamedTuple):
    is_store: bool
    bits: int
    function: str
    """The one of the prelude that it was written in, if that is load or store."""


class Compiled(NamedTuple):
    expression: str
    architecture: int
    registers: int
    stack_bytes: int
    spilled_bytes: int
    most_threads: int
    accesses: list[Access]
    atomics: list[str]
    code: list[machine_code.Instruction] | None
    """Only for an H100."""


def compile_all(source, expressions, architecture, options=()):
    import cupy

    # CuPy's public entry points ask for a device. These are the calls and options behind them.
    flags = cupy._core.core.assemble_cupy_compiler_options((*options, "--ptxas-options=-v"))
    flags += ("-ftz=true", "--device-as-default-execution-space", "-lineinfo")
    program = cupy.cuda.compiler._NVRTCProgram(
        source, "kernels.cu", name_expressions=expressions, method="cubin"
    )
    log = io.StringIO()
    cubin, mangled = program.compile((*flags, f"-arch=sm_{architecture}"), log)
    ptx = cupy.cuda.nvrtc.getPTX(program.ptr).decode()
    entries = {text.partition("(")[0]: text for text in ptx.split(".entry ")[1:]}
    reports = re.split(r"Compiling entry function '(\w+)'", log.getvalue())
    reports = dict(zip(reports[1::2], reports[2::2], strict=True))
    places = _pack_functions(source, ptx)
    code = machine_code.disassemble(cubin) if architecture == H100 else {}

    found = []
    for expression in expressions:
        report, entry = reports[mangled[expression]], entries[mangled[expression]]
        bound = re.search(r"\.maxntid (\d+)", entry)
        found.append(
            Compiled(
                expression,
                architecture,
                registers=int(re.search(r"Used (\d+) registers", report)[1]),
                stack_bytes=sum(map(int, re.findall(r"(\d+) bytes stack frame", report))),
                spilled_bytes=sum(map(int, re.findall(r"(\d+) bytes spill stores", report))),
                most_threads=int(bound[1]) if bound else 1024,
                accesses=list(_accesses(entry, places)),
                atomics=re.findall(r"\b(?:atom|red)\.[\w.]+", entry),
                code=code.get(mangled[expression]),
            )
        )
    return found


def _pack_functions(source, ptx):
    """The prelude's load, fetch and store, by the file number and line that the PTX gives them."""
    file = re.search(r'\.file\s+(\d+) "[^"]*prelude\.cuh"', ptx)
    # Less the #line directive, a function's one statement is on the line after its name.
    return {
        (file[1], str(number)): name[1].replace("fetch", "load")
        for number, line in enumerate(source.splitlines(), start=1)
        if file and (name := re.search(r"__forceinline__ .* (load|fetch|store)\(", line))
    }


def _accesses(entry, places):
    place = None
    for line in entry.splitlines():
        if location := re.match(r"\s*\.loc\s+(\d+) (\d+)", line):
            place = location.groups()
        elif access := re.search(r"\b(ld|st)\.global\S*?(?:\.v(\d))?\.[a-z](\d+)\s", line):
            bits = int(access[2] or 1) * int(access[3])
            yield Access(access[1] == "st", bits, places.get(place, ""))


def resource_faults(kernel, may_use_stack=False):
    if (kernel.stack_bytes or kernel.spilled_bytes) and not may_use_stack:
        yield f"has {kernel.stack_bytes} bytes of stack, and spills {kernel.spilled_bytes}"
    allotted = -(-kernel.registers // REGISTER_UNIT) * REGISTER_UNIT
    if allotted * kernel.most_threads > REGISTERS_PER_MULTIPROCESSOR:
        yield f"cannot run {kernel.most_threads} threads of {kernel.registers} registers"
    if kernel.atomics:
        yield f"has atomics: {kernel.atomics[0]}"


def width_faults(kernel, loads, stores):
    """Whether the compiler has kept each pack as one access of 128 bits."""
    for function, is_store, is_due in (("load", False, loads), ("store", True, stores)):
        own = [access for access in kernel.accesses if access.is_store == is_store]
        split = [access.bits for access in own if access.function == function and access.bits < 128]
        if is_due and (split or not any(access.bits == 128 for access in own)):
            yield (
                f"has no 128-bit {function}"
                if not split
                else f"has a {function} of {split[0]} bits"
            )
