"""What the benchmarks of the CPU backend share: their cores, and their places in the docs."""

from __future__ import annotations

import os
from pathlib import Path

ROOT = Path(__file__).parent.parent
THREADS = 2


def use_two_threads() -> None:
    """Before Numba or PyTorch is imported."""
    # The copy floor uses every core that it may, so the contestants must be held to the same.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:THREADS])
    os.environ.update(NUMBA_NUM_THREADS=str(THREADS), OMP_NUM_THREADS=str(THREADS))


def rewrite_docs(page: Path, section: str, text: str) -> None:
    marker = f"<!-- {section} -->\n"
    head, _, tail = page.read_text(encoding="utf-8").split(marker)
    page.write_text(marker.join([head, text, tail]), encoding="utf-8")
