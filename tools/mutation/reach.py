"""Which cases reach each line of the reference, and what each of them costs."""

import ast
import multiprocessing
import os
import resource
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cache, partial
from pathlib import Path

from conformance import corpus
from conformance.timing.bandwidth import usable_cores
from spec_ref import Backend
from tools.mutation import twin
from tools.mutation.mutants import Mutant
from tools.running import failures

MEMORY_BYTES = 4 * 2**30

# A file and a line in it. None stands for any line.
Place = tuple[str, int | None]


def limit_memory() -> None:
    """A mutant may ask for any amount. The trace has the same limit, so it alone kills none."""
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))


@cache
def _unchanged() -> Backend:
    return twin.backend({})


def _trace(scratch: Path, case_id: str) -> tuple[set[Place], float]:
    backend, places = _unchanged(), set()

    def trace(frame, event, argument):
        root, _, file = frame.f_code.co_filename.partition("/")
        if root != twin.NAME:
            return None
        places.add((file, frame.f_lineno if event == "line" else None))
        return trace

    folder = scratch / str(os.getpid())
    folder.mkdir(exist_ok=True)
    began = time.perf_counter()
    sys.settrace(trace)
    failed = list(failures(backend, [corpus.all_cases()[case_id]], folder))
    sys.settrace(None)
    assert not failed, failed[0][1]
    return places, time.perf_counter() - began


class Reach:
    """Cases go by their index in `ids`."""

    def __init__(self, scratch: Path) -> None:
        cases = [case for case in corpus.all_cases().values() if not case.is_timed]
        self.ids = [case.id for case in cases]
        self.seconds: list[float] = []
        self._rank: list[float] = []
        self._signatures = [n for n, case in enumerate(cases) if case.clause.kind == "signature"]
        self._cases: dict[Place, set[int]] = defaultdict(set)
        turns = Counter()
        with multiprocessing.get_context("fork").Pool(usable_cores(), limit_memory) as pool:
            traces = pool.imap(partial(_trace, scratch), self.ids, chunksize=20)
            for index, (places, seconds) in enumerate(traces):
                for place in places:
                    self._cases[place].add(index)
                self.seconds.append(seconds)
                # Quick cases go first, and each clause has a turn before any has many.
                turns[cases[index].clause.id] += 1
                self._rank.append(seconds * turns[cases[index].clause.id])

    def cases_for(self, mutant: Mutant) -> list[int]:
        tree = ast.parse((twin.PACKAGE / mutant.file).read_text())
        statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
        around = [node for node in statements if node.lineno <= mutant.line <= node.end_lineno]
        first = max((node.lineno for node in around), default=mutant.line)
        if found := self._reaching((mutant.file, line) for line in range(first, mutant.line + 1)):
            return found
        # A constant or a default, which is evaluated on import.
        users = self._reaching((file, None) for file in _with_importers(mutant.file))
        return [*self._signatures, *users]

    def _reaching(self, places: Iterable[Place]) -> list[int]:
        found = set().union(*(self._cases[place] for place in places))
        return sorted(found, key=self._rank.__getitem__)


def _with_importers(file: str) -> list[str]:
    line = f"from spec_ref.{file.removesuffix('.py').replace('/', '.')} import"
    layers = (path for path in twin.PACKAGE.glob("nn/**/*.py") if line in path.read_text())
    return [file, *(str(p.relative_to(twin.PACKAGE)) for p in layers if p.stem != "__init__")]
