"""Fails if a count misses its target, or its page is out of date. ``--docs`` writes the page."""

import importlib
import multiprocessing
import sys
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import product

import numpy as np

import spec_ref as flow
from conformance.timing.bandwidth import usable_cores
from spec_ref_cupy_emulated.emulator import Manner
from spec_ref_cupy_emulated.interception import install
from tests.cuda.gate import compiled, counted
from tests.cuda.gate.calls import all_calls
from tests.pages import table
from tests.running import ROOT

PAGE = ROOT / "docs" / "cuda-counts.md"
DTYPES = ("float16", "float32")
H100_MULTIPROCESSORS = 132
STREAMED = {"x", "y", "dx", "dy", "images", "output"}
GATHERING = ("resample_nearest", "resample_stencil", "resample_doubled")
NOT_STORING = ("norm_chunk_moments", "norm_chunk_sums", "observer_ranges")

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
    if variant.file != launcher.PLUMBING and has_full_packs(variant):
        loads, stores = variant.kernel not in GATHERING, variant.kernel not in NOT_STORING
        yield from compiled.width_faults(kernel, loads, stores)


def warm_launches(call, shape, dtype, multiprocessors, manner):
    """What a second call does, and its compulsory bytes."""
    stand_in.multiprocessors, stand_in.manner = multiprocessors, manner._replace(counted=False)
    memory.multiprocessors.cache_clear()
    tuning.use(tuning.Tuning())
    run, compulsory = call.make(shape, getattr(flow, dtype))
    run()
    stand_in.manner, stand_in.waits = manner, 0
    stand_in.recent_launches.clear()
    stand_in.recent_copies.clear()
    run()
    return list(stand_in.recent_launches), stand_in.waits + len(stand_in.recent_copies), compulsory


def count(task):
    call, dtype = list(all_calls())[task[0]], task[1]
    planned, _, _ = warm_launches(
        call, call.shape, dtype, H100_MULTIPROCESSORS, Manner(last_blocks=0)
    )
    few = (*call.few, *call.shape[len(call.few) :])
    launches, interruptions, compulsory = warm_launches(call, few, dtype, 2, Manner(counted=True))
    streamed, others = [], []
    for launch in launches:
        variant = VARIANTS[launch.expression]
        for position, traffic in launch.traffic.items():
            name = variant.parameters[position].name
            is_gathered = name == "x" and variant.kernel in GATHERING
            streams = name in STREAMED and traffic.touched and not is_gathered
            (streamed if streams else others).append(traffic)
    counts = counted.summed(streamed, others, compulsory, by_blocks=call.most_moved == 1.25)

    faults = list(counted.traffic_faults(counts, call.most_moved, dtype not in call.unaligned))
    if len(launches) > call.most_launches:
        faults.append(f"takes {len(launches)} launches, over {call.most_launches}")
    if interruptions:
        faults.append(f"copies or waits {interruptions} times in a warm call")
    if planned[0].blocks < H100_MULTIPROCESSORS:
        faults.append(f"has {planned[0].blocks} blocks for {H100_MULTIPROCESSORS} multiprocessors")
    first, full = launches[0], planned[0]
    if (first.expression, *first[3:5]) != (full.expression, *full[3:5]):
        faults.append(f"is counted on other blocks than it has on a GPU: {first[3:5]}, {full[3:5]}")
    return call.name, dtype, counts, len(launches), full.blocks, faults


def page(kernels, results):
    by_call, registers = defaultdict(list), defaultdict(lambda: defaultdict(int))
    for name, _, counts, launches, blocks, _ in results:
        figures = f"{counts.moved:.2f}", f"{counts.coalescing:.0%}", launches, blocks
        by_call[name].append(figures)
    for kernel in kernels:
        variant = VARIANTS[kernel.expression]
        if variant.arguments[0] != np.float64 and variant.file != launcher.PLUMBING:
            most = registers[variant.kernel]
            most[kernel.architecture] = max(most[kernel.architecture], kernel.registers)
    targets = {call.name: call.most_moved for call in all_calls()}
    rows = (
        [
            name,
            targets[name],
            *(" / ".join(map(str, dict.fromkeys(f))) for f in zip(*pair, strict=True)),
        ]
        for name, pair in by_call.items()
    )
    parts = [
        "<!-- Written by: python -m tests.cuda.gate --docs -->",
        "# Counts of the CUDA kernels",
        "**These are counts, not timings.** [CUDA](cuda.md#the-gate) says how each is made. Where "
        "float16 and float32 differ, they stand in that order.",
        table(["Call", "Bytes allowed", "Bytes", "Coalescing", "Launches", "Blocks"], rows),
        f"All {len(VARIANTS)} variants compile for each architecture. These are the most registers "
        "that a float16 or float32 variant takes, with no spills and no stack:",
        table(
            ["Kernel", *(f"sm_{number}" for number in compiled.ARCHITECTURES)],
            ([f"`{name}`", *most.values()] for name, most in sorted(registers.items())),
        ),
    ]
    return "\n\n".join(parts) + "\n"


def main():
    files = sorted({variant.file for variant in VARIANTS.values()})
    with ProcessPoolExecutor(usable_cores(), multiprocessing.get_context("fork")) as pool:
        built = pool.map(compile_file, product(files, compiled.ARCHITECTURES))
        results = list(pool.map(count, product(range(len(list(all_calls()))), DTYPES)))
        kernels = [kernel for of_file in built for kernel in of_file]
    faults = [
        f"{k.expression} on sm_{k.architecture} {f}" for k in kernels for f in compiler_faults(k)
    ]
    faults += [
        f"{name} in {dtype} {fault}" for name, dtype, *_, found in results for fault in found
    ]
    text = page(kernels, results)
    if "--docs" in sys.argv:
        PAGE.write_text(text, encoding="utf-8")
    elif not faults and PAGE.read_text(encoding="utf-8") != text:
        faults.append(f"{PAGE.name} is out of date; run: python -m tests.cuda.gate --docs")
    print(text, *faults, f"the gate finds {len(faults)} faults", sep="\n")
    return int(bool(faults))


if __name__ == "__main__":
    sys.exit(main())
