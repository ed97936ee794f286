"""Inputs for the Numba kernels' tests."""

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import spec_ref as flow

DTYPES = ["float16", "float32", "float64"]
RANDOM = np.random.RandomState(0)
# The start of a script in which each array ends at a page that cannot be read or written.
GUARDED_BUFFERS = """
import ctypes, mmap, math, numpy as np, spec_ref as flow
from spec_ref_numba import buffers

def guarded(shape, dtype):
    size = math.prod(shape) * dtype.itemsize
    room = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, room + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(pages.ctypes.data + room)
    assert ctypes.CDLL(None).mprotect(fence, mmap.PAGESIZE, 0) == 0
    return pages[room - size : room].view(dtype).reshape(shape)

buffers.empty = guarded
"""

seeded = settings(max_examples=150, derandomize=True, deadline=None, database=None)
dtypes = st.sampled_from(DTYPES)


def there(values, **options):
    return flow.tensor(values, device="numba", **options)


def normal(shape, dtype):
    return (RANDOM.standard_normal(shape) + 1).astype(dtype)
