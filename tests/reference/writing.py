"""Full disks and other processes, for the tests of what writes files."""

import resource
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def room_for(size):
    """No file can grow past `size` bytes: a write is cut short, and the next fails with EFBIG."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def run_python(program, *arguments):
    return subprocess.run(
        [sys.executable, "-c", "import os, sys, spec_ref as flow\n" + program, *arguments],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )


def names(folder):
    return sorted(path.name for path in folder.iterdir())
