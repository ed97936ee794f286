"""Each fault of the sweeps, and "wrong past N" in each extent of each kernel, is caught by one case
that runs alone in a fresh process."""

import multiprocessing
import tempfile
from dataclasses import asdict, is_dataclass
from fnmatch import fnmatchcase
from functools import partialmethod
from pathlib import Path

import numpy as np
import pytest

from conformance import corpus
from spec_ref.kernels.host import OracleKernels
from spec_ref.kernels.operators import OPERATORS
from tests.running import failures, with_kernels
from tests.strength.faults import all_faults
from tests.strength.faults.every_kernel import spoil

# One spoiled element of a random result may be just another draw.
KERNELS = {k.name: k for op in OPERATORS.values() if not op.is_random for k in op.kernels}
FAULTS = {fault.name: fault for fault in all_faults() if fault.cls.__module__.endswith(".sweeps")}

PAST = 1024
# Lower limits, where real data has them. None marks a number that is no extent, or a fixed one.
OTHER_LIMITS = {
    "*convolution* weight.[234]": 32,
    "*convolution* output_padding.?": 16,
    "*fold* taps.?": 32,
    "*fold* windows.?.stride": 32,
    "*fold* windows.?.[dba]*": 64,
    "*convolution* windows.?.stride": 32,
    "*convolution* windows.?.[dba]*": 64,
    "*_pool* windows.?.padding": 8,
    "average_pool* windows.?.dilation": None,
    "*_pool* windows.?.[tsd]*": 32,
    "average_pool* divisor": None,
    "pad* margins.0.*": 16,
    "pad* margins.1.*": 128,
    "select 1d other.2": None,
    "select 1d condition.1": None,
    # Only topk and cumsum vary it, in float32. The fault RanksOnly32 stands for it.
    "reduce * count": None,
    "*crop* images.3": None,
    "observe *moving_m*": None,
    "observe *step*": None,
    "*cambricon* scale.0": None,
    "quantize*cambricon* x.0": None,
    "observe_slices*cambricon* x.0": None,
    "* *.bits": None,
    "* ignore_index": None,
}


def leaves(name, value):
    """Each length of each array, and each int and text, by its path in the arguments."""
    if isinstance(value, np.ndarray):
        yield from ((f"{name}.{axis}", length) for axis, length in enumerate(value.shape))
    elif is_dataclass(value) or hasattr(value, "_asdict"):
        for field, item in (asdict(value) if is_dataclass(value) else value._asdict()).items():
            yield from leaves(f"{name}.{field}", item)
    elif isinstance(value, tuple):
        for place, item in enumerate(value):
            yield from leaves(f"{name}.{place}", item)
    elif type(value) in (int, str):
        yield name, value


def extents(kernel, arguments):
    """By the kernel, its rank, its mode and the extent."""
    named = zip(kernel.parameters, arguments, strict=True)
    found = [leaf for name, value in named if name != "saved" for leaf in leaves(name, value)]
    modes = dict.fromkeys(value for name, value in found if name.endswith((".mode", ".rule")))
    variant = " ".join([kernel.name, f"{arguments[0].ndim}d", *modes])
    return {f"{variant} {name}": value for name, value in found if isinstance(value, int)}


def limit(extent):
    return next((n for pattern, n in OTHER_LIMITS.items() if fnmatchcase(extent, pattern)), PAST)


def backend_with(after):
    """`after` is given each kernel call's extents and results."""

    def run(self, *arguments, kernel):
        results = getattr(OracleKernels, kernel.name)(self, *arguments)
        after(extents(kernel, arguments), results)
        return results

    methods = {name: partialmethod(run, kernel=kernel) for name, kernel in KERNELS.items()}
    return with_kernels(type("Watched", (OracleKernels,), methods))


def wrong_past(extent):
    return backend_with(
        lambda found, results: found.get(extent, 0) > limit(extent) and spoil(results)
    )


def message(make_backend, name, case_id):
    with tempfile.TemporaryDirectory() as scratch:
        found = next(
            failures(make_backend(name), [corpus.all_cases()[case_id]], Path(scratch)), None
        )
    return found and found[1]


def planted(name):
    return FAULTS[name].backend()


def alone(*arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    with context.Pool(1) as pool:
        return pool.apply(message, arguments)


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_of_the_sweeps_is_caught_alone(name):
    said = (alone(planted, name, case.id) for case in corpus.matching(FAULTS[name].clause))
    assert "raised:" not in next(filter(None, said), "raised: nothing fails")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_a_kernel_that_is_wrong_past_some_size_in_one_extent_is_caught(dtype, tmp_path):
    reaching = {}
    for case in corpus.matching(f"*.sweep-sizes*-{dtype}"):

        def note(found, results, case=case):
            for extent, value in found.items():
                is_judged = ("backward" in extent) == case.clause.backward
                if limit(extent) and is_judged and not reaching.get(extent):
                    reaching[extent] = value > limit(extent) and case.id

        assert not list(failures(backend_with(note), [case], tmp_path))
    assert {extent.split()[0] for extent in reaching} == set(KERNELS)
    assert [extent for extent, case_id in reaching.items() if not case_id] == []
    missed = [
        e for e, id in reaching.items() if "raised:" in (alone(wrong_past, e, id) or "raised:")
    ]
    assert missed == []
    print(f"{len(reaching)} faults in {dtype}")
