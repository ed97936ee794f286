"""The emulator runs right kernels right, and catches each planted fault."""

from functools import cache
from pathlib import Path

import numpy as np
import pytest

from spec_ref_cupy_emulated import floating_point
from spec_ref_cupy_emulated.device_memory import DeviceMemory
from spec_ref_cupy_emulated.emulator import EmulatedKernel, KernelFault

SOURCE = Path(__file__).with_name("planted.cu").read_text()
MEMORY = DeviceMemory()
X = np.arange(1, 101, dtype=np.float32)
PADDED = np.pad(X, (0, 28))
# The least normal float32 and float64.
TINY, WIDE_TINY = 2.0**-126, 2.0**-1022

both_orders = pytest.mark.parametrize("reverse", [False, True])
flushes = pytest.mark.skipif(not floating_point.flushes(), reason="only x86-64 flushes")


@cache
def kernel(expression, portable_fibers=False):
    return EmulatedKernel(SOURCE, expression, MEMORY, portable_fibers)


def arguments():
    return [np.uint64(MEMORY.upload(X)), np.uint64(MEMORY.allocate(X.nbytes)), np.int32(len(X))]


def run(function, grid=(2,), block=(64,), shared_bytes=256, reverse=False):
    x, y, count = arguments()
    function.launch(grid, block, [x, y, count], shared_bytes, reverse=reverse)
    return MEMORY.download(int(y), np.float32, len(X))


@both_orders
@pytest.mark.parametrize("portable_fibers", [False, True])
@pytest.mark.parametrize(
    ("name", "due"),
    [
        ("twice", 2 * X),
        ("block_sums", PADDED.reshape(2, 64).sum(axis=1)),
        ("warp_sums", PADDED.reshape(4, 32).sum(axis=1)),
    ],
)
def test_a_right_kernel_gives_the_right_values(name, due, portable_fibers, reverse):
    y = run(kernel(f"{name}<NONE>", portable_fibers), reverse=reverse)
    np.testing.assert_array_equal(y[: len(due)], due)


def test_aligned_vectors_are_accepted():
    np.testing.assert_array_equal(run(kernel("copy_fours<NONE>"), grid=(1,))[:96], X[:96])


@both_orders
@pytest.mark.parametrize(
    ("expression", "says"),
    [
        ("twice<READ_PAST_END>", "out of bounds: a read of 4 bytes at offset 400 .* argument 0"),
        ("twice<READ_BEFORE_START>", "out of bounds: a read of 4 bytes at offset -4"),
        ("twice<WRITE_PAST_END>", "out of bounds: a write of 4 bytes at offset 400 .* argument 1"),
        ("twice<WRITE_TO_INPUT>", "argument 0, which is const"),
        ("twice<BLOCKS_SHARE_A_CELL>", "race: .*another block writes"),
        ("twice<INDEX_OVERFLOW>", "signed overflow"),
        ("copy_fours<MISALIGNED>", "misaligned"),
        ("block_sums<NO_FIRST_BARRIER>", "no __syncthreads between|no thread has written"),
        ("block_sums<NO_LOOP_BARRIER>", "no __syncthreads between"),
        ("block_sums<UNWRITTEN_SHARED>", "no thread has written"),
        ("block_sums<EXIT_BEFORE_BARRIER>", "__syncthreads waits for a thread that has exited"),
        ("warp_sums<EXIT_BEFORE_SHUFFLE>", "a shuffle waits for a lane"),
    ],
)
def test_a_planted_fault_is_caught(expression, says, reverse):
    with pytest.raises(KernelFault, match=says):
        run(kernel(expression), reverse=reverse)


def test_a_fault_names_its_line_and_leaves_the_emulator_working():
    line = next(n for n, text in enumerate(SOURCE.splitlines(), 1) if "== WRITE_PAST_END" in text)
    with pytest.raises(KernelFault, match=rf"kernel\.cu:{line}\b"):
        run(kernel("twice<WRITE_PAST_END>"))
    np.testing.assert_array_equal(run(kernel("twice<NONE>")), 2 * X)


def test_an_unwritten_output_is_nan():
    assert np.flatnonzero(np.isnan(run(kernel("twice<SKIP_LAST>")))).tolist() == [99]


@pytest.mark.parametrize(
    ("launch", "says"),
    [
        ({"shared_bytes": 252}, "out of bounds: .* 252 bytes of dynamic shared memory"),
        ({"shared_bytes": 49 * 1024}, "over its limit"),
        ({"grid": (1, 65536)}, "the grid"),
        ({"grid": (0,)}, "the grid"),
        ({"block": (2048,)}, "the block"),
        ({"block": (64, 32)}, "over 1024 threads"),
    ],
)
def test_a_launch_that_a_gpu_would_not_take_is_caught(launch, says):
    with pytest.raises(KernelFault, match=says):
        run(kernel("block_sums<NONE>"), **launch)


def test_arguments_are_held_to_the_signature():
    x, y, count = arguments()
    for wrong in ([x, y, np.int64(count)], [x, y], [x, y, count, count]):
        with pytest.raises(KernelFault, match=r"its arguments take \[8, 8, 4\] bytes"):
            kernel("twice<NONE>").launch((2,), (64,), wrong)
    MEMORY.free(int(x))
    with pytest.raises(KernelFault, match=r"argument 0, .* is not live device memory"):
        kernel("twice<NONE>").launch((2,), (64,), [x, y, count])


def test_traffic_is_counted():
    traffic = kernel("twice<NONE>").launch((2,), (64,), arguments(), counted=True)
    # The last warp's 16 bytes take a whole sector.
    assert traffic == {0: (400, 0, 400, 416, 416, 0), 1: (0, 400, 400, 416, 416, 0)}
    assert kernel("copy_fours<NONE>").launch((1,), (64,), arguments(), counted=True)[0][-1] == 384


def test_half_rounds_as_numpy_does():
    finite = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = (finite[:-1] + finite[1:]) / 2
    x = np.float32([*finite, *ties, *np.nextafter(ties, 0), 65519, 65520, np.inf, np.nan])
    x = np.concatenate([x, -x])
    narrow, wide = MEMORY.allocate(2 * x.size), MEMORY.allocate(4 * x.size)
    pointers = np.uint64([MEMORY.upload(x), narrow, wide])
    kernel("to_half_and_back").launch((x.size // 256 + 1,), (256,), [*pointers, np.int32(x.size)])
    with np.errstate(over="ignore"):
        due = x.astype(np.float16)
    np.testing.assert_array_equal(MEMORY.download(narrow, np.float16, x.size), due)
    np.testing.assert_array_equal(MEMORY.download(wide, np.float32, x.size), due)


def calculated(expression, floats, doubles, portable_fibers=False):
    """The float32 and the float64 result of one thread."""
    y, wide_y = MEMORY.allocate(4), MEMORY.allocate(8)
    x, wide_x = np.resize(np.float32(floats), 3), np.resize(np.float64(doubles), 3)
    pointers = np.uint64([MEMORY.upload(x), MEMORY.upload(wide_x), y, wide_y])
    kernel(expression, portable_fibers).launch((1,), (1,), list(pointers))
    return MEMORY.download(y, np.float32, 1)[0], MEMORY.download(wide_y, np.float64, 1)[0]


# The operands are a function of the type's least normal number.
@flushes
@pytest.mark.parametrize(
    ("operation", "operands", "flushed", "kept"),
    [
        ("ADD", lambda n: (n, n / 2), TINY, 1.5 * WIDE_TINY),
        ("ADD", lambda n: (n, -1.5 * n), -0.0, -WIDE_TINY / 2),
        ("MULTIPLY", lambda n: (n / 2, 4), 0.0, 2 * WIDE_TINY),
        ("MULTIPLY", lambda n: (n, 0.5), 0.0, WIDE_TINY / 2),
        ("MULTIPLY", lambda n: (n, 1), TINY, WIDE_TINY),
        ("DIVIDE", lambda n: (n, n / 2), np.inf, 2),
        ("ROOT", lambda n: (n / 4,), 0.0, 2.0**-512),
        ("LESS", lambda n: (0, n / 2), 0.0, 1),
        ("MAXIMUM", lambda n: (n / 2, 0), 0.0, WIDE_TINY / 2),
        ("MULTIPLY_ADD", lambda n: (n, 1, n / 2), TINY, 1.5 * WIDE_TINY),
        ("COPY", lambda n: (n / 2,), TINY / 2, WIDE_TINY / 2),
    ],
)
def test_only_float32_arithmetic_flushes_subnormals(operation, operands, flushed, kept):
    y, wide_y = calculated(f"calculate<{operation}>", operands(TINY), operands(WIDE_TINY))
    assert (y.tobytes(), wide_y) == (np.float32(flushed).tobytes(), kept)


@flushes
@pytest.mark.parametrize("portable_fibers", [False, True])
def test_a_conversion_flushes_a_float32_subnormal(portable_fibers):
    assert calculated("convert", [TINY / 2], [TINY / 2], portable_fibers) == (0, 0)
    assert calculated("convert", [TINY], [TINY], portable_fibers) == (TINY, TINY)


def test_a_library_function_sees_a_float64_subnormal():
    assert calculated("calculate<EXPONENT>", [8], [WIDE_TINY / 4]) == (3, -1024)
    assert calculated("calculate<POWER>", [3], [-1024]) == (8, WIDE_TINY / 4)


@pytest.mark.skipif(not floating_point.fuses(), reason="this CPU has no fused multiply-add")
def test_a_multiply_add_rounds_once():
    floats, doubles = ((1 + step, 1 - step, -1) for step in (2.0**-20, 2.0**-40))
    assert calculated("calculate<MULTIPLY_ADD>", floats, doubles) == (-(2.0**-40), -(2.0**-80))


def test_the_host_keeps_its_subnormals_after_a_launch_and_after_a_fault():
    half_of_tiny = np.uint32(0x00400000).tobytes()
    run(kernel("twice<NONE>"))
    assert (np.float32(TINY) / np.float32(2)).tobytes() == half_of_tiny
    with pytest.raises(KernelFault):
        run(kernel("twice<WRITE_PAST_END>"))
    assert (np.float32(TINY) / np.float32(2)).tobytes() == half_of_tiny
