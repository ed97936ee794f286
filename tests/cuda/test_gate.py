"""The gate fails a wasteful kernel for the right reason. ``tox run -e cuda`` runs the gate."""

from enum import IntEnum
from pathlib import Path

import numpy as np
import pytest

from spec_ref_cupy import sources
from spec_ref_cupy_emulated.device_memory import DeviceMemory
from spec_ref_cupy_emulated.emulator import EmulatedKernel
from tools.cuda_gate import compiled, counted, machine_code
from tools.cuda_gate.switches import Switches

SOURCE = sources.program(sources.PRELUDE).rpartition("#line")[0]
SOURCE += '#line 1 "wasteful.cu"\n' + Path(__file__).with_name("wasteful.cu").read_text()
COUNT = 4096


def emulated(name):
    memory = DeviceMemory()
    pointers = np.uint64([memory.upload(np.ones(COUNT, "f4")), memory.allocate(4 * COUNT)])
    kernel = EmulatedKernel(SOURCE, name, memory)
    return kernel.launch((4,), (256,), [*pointers, np.int32(COUNT)], counted=True), kernel.sites


@pytest.mark.parametrize(
    ("name", "faults"),
    [
        ("thrifty", []),
        ("uncoalesced", ["uses 50% of the sectors that its warps touch"]),
        ("twice_reading", ["moves 1.50 times the compulsory bytes, over 1.1"]),
        ("scalar", ["moves 0% of a streamed tensor in 128-bit accesses"]),
    ],
)
def test_the_emulator_counts_the_waste(name, faults):
    traffic, _ = emulated(name)
    counts = counted.summed(list(traffic.values()), [], compulsory=8 * COUNT)
    assert list(counted.traffic_faults(counts, most_moved=1.1, is_aligned=True)) == faults


@pytest.mark.cupy
def test_the_compiler_reports_the_waste():
    names = ["thrifty", "spilling", "indexed_array", "atomic", "scalar"]
    kernels = dict(zip(names, compiled.compile_all(SOURCE, names, 90), strict=True))
    faults = {name: " ".join(compiled.resource_faults(kernel)) for name, kernel in kernels.items()}
    assert faults["thrifty"] == ""
    assert kernels["spilling"].spilled_bytes > 0 and "spills" in faults["spilling"]
    assert faults["indexed_array"] == "has 256 bytes of stack, and spills 0"
    assert "has atomics" in faults["atomic"]
    assert [(a.bits, a.function) for a in kernels["thrifty"].accesses] == [
        (128, "load"),
        (128, "store"),
    ]
    assert len(list(compiled.width_faults(kernels["scalar"], loads=True, stores=True))) == 2
    greedy = kernels["spilling"]._replace(registers=65, stack_bytes=0, spilled_bytes=0)
    assert list(compiled.resource_faults(greedy)) == ["cannot run 1024 threads of 65 registers"]


@pytest.mark.cupy
def test_the_machine_code_shows_the_waste():
    names, per_byte, faults = ["four<true>", "four<false>", "laborious"], {}, {}
    for name, kernel in zip(names, compiled.compile_all(SOURCE, names, 90), strict=True):
        counts = kernel.code, emulated(name)[1], 4 * 256 // 32
        per_byte[name] = machine_code.instructions_run(*counts) / (8 * COUNT)
        loads = machine_code.loads_in_flight(*counts, arguments=[0])
        faults[name] = " ".join(counted.code_faults(per_byte[name], 8, *loads))
    assert faults["four<true>"] == ""
    assert faults["four<false>"] == "waits for a load when it has issued 1 of 4"
    assert "instructions for each compulsory byte, over 8" in faults["laborious"]
    assert 100 / 8 < per_byte["laborious"] < 120 / 8


def test_only_the_cases_that_a_launch_chooses_are_counted():
    Mode = IntEnum("Mode", "FIRST SECOND THIRD")
    program = """#line 1 "modes.cu"
read(left);
switch (mode) {
  case FIRST: a(); break;
  case SECOND:
    b();
  case THIRD:
    c();
    break;
  default: d();
}
e();"""
    ruled_out = Switches({"left": Mode.FIRST, "right": (3, Mode.SECOND)}).ruled_out(program)

    def skipped(*callers):
        places = (frozenset(("modes.cu", n) for n in (line, *callers)) for line in range(1, 12))
        return [line for line, place in enumerate(places, start=1) if ruled_out(place)]

    assert skipped() == []
    assert skipped(1) == [4, 5, 6, 7, 8]
