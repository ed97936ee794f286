"""Fails if a count misses its target, or its page is out of date. ``--docs`` writes the page."""

import argparse
import importlib
import math
import multiprocessing
import re
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import NamedTuple
from unittest import mock

import numpy as np

import spec_ref as flow
from conformance.timing.bandwidth import usable_cores
from spec_ref_cupy_emulated.emulator import Manner
from spec_ref_cupy_emulated.interception import install
from tools.cuda_gate import (
    calls,
    compiled,
    counted,
    elementwise_calls,
    machine_code,
    row_calls,
    switches,
    window_calls,
)
from tools.cuda_gate.calls import Call
from tools.markdown import table
from tools.running import ROOT

PAGE = ROOT / "docs" / "cuda-counts.md"
DTYPES = ("float16", "bfloat16", "float32")
COLUMNS = (
    "Call",
    "Bytes allowed",
    "Bytes",
    "Coalescing",
    "Instructions allowed",
    "Instructions",
    "Loads in flight",
    "Launches",
    "Blocks",
    "Targets missed",
)
H100_MULTIPROCESSORS = 132

stand_in = install()
flow.load_backend("cupy-emulated")
launcher = importlib.import_module("spec_ref_cupy.launcher")
memory = importlib.import_module("spec_ref_cupy.memory")
sources = importlib.import_module("spec_ref_cupy.sources")
tuning = importlib.import_module("spec_ref_cupy.tuning")
VARIANTS = {variant.expression: variant for variant in launcher.VARIANTS}


def has_full_packs(variant):
    dtype, *rest = variant.arguments
    return variant.kernel == "observer_ranges" or rest[:1] == [16 // dtype.itemsize]


def compile_file(task):
    file, architecture = task
    expressions = [name for name, variant in VARIANTS.items() if variant.file == file]
    return compiled.compile_all(sources.program(file), expressions, architecture, launcher.OPTIONS)


def compiler_faults(kernel):
    variant = VARIANTS[kernel.expression]
    yield from compiled.resource_faults(kernel, may_use_stack=variant.arguments[0] == np.float64)
    if variant.file not in launcher.PLUMBING and has_full_packs(variant):
        loads, stores = variant.access.loads_packs, variant.access.stores_packs
        stores &= variant.kernel != "resample_separable" or variant.arguments[2] > 1
        yield from compiled.width_faults(kernel, loads, stores)


def warm_launches(call, shape, dtype, multiprocessors, manner):
    """What a second call does, its compulsory bytes, and the values given to its main kernel."""
    stand_in.multiprocessors, stand_in.manner = multiprocessors, manner._replace(counted=False)
    memory.multiprocessors.cache_clear()
    tuning.use(tuning.Tuning())
    run, compulsory = call.make(shape, getattr(flow, dtype))
    stand_in.manner = Manner(last_blocks=0)  # This call only fills the caches.
    run()
    stand_in.manner, stand_in.waits = manner, 0
    stand_in.recent_launches.clear()
    stand_in.recent_copies.clear()
    real = launcher.Launch.__call__
    with mock.patch.object(launcher.Launch, "__call__", autospec=True, side_effect=real) as spy:
        run()
    plans = [made.args[0] for made in spy.call_args_list]
    main = max(n for n, p in enumerate(plans) if p.variant.kernel == call.main) if call.main else 0
    launches = list(stand_in.recent_launches)
    first = [launch.expression for launch in launches].index(plans[main].variant.expression, main)
    launches.insert(0, launches.pop(first))
    return launches, stand_in.waits + len(stand_in.recent_copies), compulsory, plans[main].values


class Result(NamedTuple):
    call: Call
    dtype: str
    counts: counted.Counts
    launches: list
    compulsory: int
    blocks: int
    faults: list[str]
    settings: switches.Switches


def is_aligned(call, dtype):
    return 8 * getattr(flow, dtype).numpy.itemsize not in call.unaligned


def count(task):
    call, dtype = task
    planned, *_ = warm_launches(
        call, call.shape, dtype, H100_MULTIPROCESSORS, Manner(last_blocks=0)
    )
    few = (*call.few, *call.shape[len(call.few) :])
    share = math.prod(few) / math.prod(call.shape)
    room = math.ceil(H100_MULTIPROCESSORS * share) if call.is_scaled else 2
    launches, interruptions, compulsory, values = warm_launches(
        call, few, dtype, room, Manner(counted=True)
    )
    streamed, others = [], []
    for launch in launches:
        variant = VARIANTS[launch.expression]
        for position, traffic in launch.traffic.items():
            name = variant.parameters[position].name
            access = variant.access
            streams = name in access.streams and traffic.touched and name not in access.gathers
            if call.streams:
                streams = launch is launches[0] and name in call.streams
            (streamed if streams else others).append(traffic)
    counts = counted.summed(streamed, others, compulsory, call.by_blocks)

    aligned = is_aligned(call, dtype)
    faults = list(counted.traffic_faults(counts, call.most_moved, aligned, call.least_coalescing))
    if len(launches) > call.most_launches:
        faults.append(f"takes {len(launches)} launches, over {call.most_launches}")
    if interruptions:
        faults.append(f"copies or waits {interruptions} times in a warm call")
    if planned[0].blocks < H100_MULTIPROCESSORS:
        faults.append(f"has {planned[0].blocks} blocks for {H100_MULTIPROCESSORS} multiprocessors")
    first, full = launches[0], planned[0]
    if (first.expression, *first[3:5]) != (full.expression, *full[3:5]):
        faults.append(f"is counted on other blocks than it has on a GPU: {first[3:5]}, {full[3:5]}")
    settings = switches.Switches(values)
    return Result(call, dtype, counts, launches, compulsory, full.blocks, faults, settings)


def read_code(result, code):
    """The main kernel's instructions for each byte, and how many of its loads precede any use."""
    launch = result.launches[0]
    warps = launch.blocks * -(-math.prod(launch.block) // machine_code.WARP)
    variant = VARIANTS[launch.expression]
    ruled_out = result.settings.ruled_out(sources.program(variant.file))
    counts = machine_code.without(code[launch.expression], ruled_out), launch.sites, warps
    streams = result.call.streams or variant.access.streams
    streamed = [n for n, p in enumerate(variant.parameters) if p.name in streams]
    per_byte = machine_code.instructions_run(*counts) / result.compulsory
    return per_byte, *machine_code.loads_in_flight(*counts, streamed)


def missed_targets(result, per_byte, issued, loads):
    if (target := result.call.target) is None:
        return []
    counts = result.counts
    misses = {
        "bytes": counts.moved > target.most_moved,
        "coalescing": counts.coalescing < target.least_coalescing,
        "128 bits": is_aligned(target, result.dtype)
        and counts.in_128_bits < counted.LEAST_IN_128_BITS,
        "instructions": per_byte > (target.most_instructions or math.inf),
        "loads in flight": issued < loads,
    }
    return [name for name, is_missed in misses.items() if is_missed]


def page(kernels, results, readings):
    by_call, registers = defaultdict(list), defaultdict(lambda: defaultdict(int))
    for result, (per_byte, issued, loads) in zip(results, readings, strict=True):
        call, counts = result.call, result.counts
        traffic = call.most_moved, f"{counts.moved:.2f}", f"{counts.coalescing:.0%}"
        instructions = call.most_instructions or "", f"{per_byte:.1f}", issued
        missed = ", ".join(missed_targets(result, per_byte, issued, loads)) or "none"
        launches = len(result.launches), result.blocks
        by_call[call.name].append((*traffic, *instructions, *launches, missed))
    missing = [name for name, each in by_call.items() if any(row[-1] != "none" for row in each)]
    for kernel in kernels:
        variant = VARIANTS[kernel.expression]
        if variant.arguments[0] != np.float64 and variant.file not in launcher.PLUMBING:
            most = registers[variant.kernel]
            most[kernel.architecture] = max(most[kernel.architecture], kernel.registers)
    rows = (
        [
            name,
            *(
                " / ".join(map(str, f if len(set(f)) > 1 else f[:1]))
                for f in zip(*each, strict=True)
            ),
        ]
        for name, each in by_call.items()
    )
    parts = [
        "<!-- Written by: python -m tools.cuda_gate --docs -->",
        "# Counts of the CUDA kernels",
        "**These are counts, not timings.** [CUDA](cuda.md#the-gate) says how each is made. Where "
        "float16, bfloat16 and float32 differ, they stand in that order.",
        f"**{len(missing)} of these {len(by_call)} calls miss a target** in some dtype. What such "
        "a call is allowed is just past its count, so that it cannot get worse unnoticed.",
        table(COLUMNS, rows),
        f"All {len(VARIANTS)} variants compile for each architecture. These are the most registers "
        "that a variant takes outside float64, with no spills and no stack:",
        table(
            ["Kernel", *(f"sm_{number}" for number in sorted({k.architecture for k in kernels}))],
            ([f"`{name}`", *most.values()] for name, most in sorted(registers.items())),
        ),
    ]
    return "\n\n".join(parts) + "\n"


def options():
    parser = argparse.ArgumentParser("python -m tools.cuda_gate", description=__doc__)
    parser.add_argument("--docs", action="store_true", help="write the page")
    parser.add_argument("--calls", default="", help="count only the calls that match this pattern")
    parser.add_argument("--h100", action="store_true", help="compile for no other architecture")
    return parser.parse_args()


def main():
    asked = options()
    families = (calls, elementwise_calls, row_calls, window_calls)
    chosen = [c for f in families for c in f.all_calls() if re.search(asked.calls, c.name)]
    architectures = [compiled.H100] if asked.h100 else compiled.ARCHITECTURES
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("fork")) as pool:
        results = list(pool.map(count, product(chosen, DTYPES)))
        launched = (launch.expression for result in results for launch in result.launches)
        files = sorted({VARIANTS[name].file for name in (launched if asked.calls else VARIANTS)})
        built = pool.map(compile_file, product(files, architectures))
        kernels = [kernel for of_file in built for kernel in of_file]
    faults = [
        f"{k.expression} on sm_{k.architecture} {f}" for k in kernels for f in compiler_faults(k)
    ]
    code = {kernel.expression: kernel.code for kernel in kernels if kernel.code}
    readings = [read_code(result, code) for result in results]
    for result, (per_byte, issued, loads) in zip(results, readings, strict=True):
        call = result.call
        due = loads - call.late_loads
        found = *result.faults, *counted.code_faults(per_byte, call.most_instructions, issued, due)
        faults += [f"{call.name} in {result.dtype} {fault}" for fault in found]
    text = page(kernels, results, readings)
    is_whole = not (asked.calls or asked.h100)
    if asked.docs and is_whole:
        PAGE.write_text(text, encoding="utf-8")
    elif is_whole and not faults and PAGE.read_text(encoding="utf-8") != text:
        faults.append(f"{PAGE.name} is out of date; run: python -m tools.cuda_gate --docs")
    print(text, *faults, f"the gate finds {len(faults)} faults", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
