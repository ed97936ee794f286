"""Runs the cases that reach a mutant's line, in a process that may crash or hang."""

import ast
import itertools
import os
import resource
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from conformance import corpus
from tools.mutation import twin
from tools.running import failures

LONG_SWEEPS = [f"*.sweep-{name}*" for name in ("sizes", "neighbours", "sequences", "specials")]
CASE_SECONDS = 30
MEMORY_BYTES = 4 * 2**30


def _is_tried(case):
    """A surviving mutant meets every case that reaches it, so the long sweeps would take hours."""
    is_long = any(map(case.matches, LONG_SWEEPS)) or (
        "sweep" in case.id and case.dtype == "float64"
    )
    return not (case.is_timed or is_long)


def _traced(ids, scratch):
    """The cases that reach each line, and the time of each case."""
    backend, reach, seconds = twin.backend({}), defaultdict(set), {}

    def trace(frame, event, argument):
        root, _, file = frame.f_code.co_filename.partition("/")
        if root != twin.NAME:
            return None
        reach[file, frame.f_lineno if event == "line" else None].add(id)
        return trace

    for id in ids:
        began = time.perf_counter()
        sys.settrace(trace)
        failed = list(failures(backend, [corpus.all_cases()[id]], scratch))
        sys.settrace(None)
        assert not failed, failed[0][1]
        seconds[id] = time.perf_counter() - began
    return reach, seconds


class Coverage:
    """Which cases reach each line of the unchanged twin."""

    def __init__(self, scratch):
        self._cases = list(filter(_is_tried, corpus.all_cases().values()))
        self._reach, self._cost, runs = defaultdict(set), {}, Counter()
        ids, cores = [case.id for case in self._cases], len(os.sched_getaffinity(0))
        twin.backend({})  # So that each fork finds it compiled.
        with ProcessPoolExecutor(cores) as pool:
            shares = [ids[place::cores] for place in range(cores)]
            folders = [Path(tempfile.mkdtemp(dir=scratch)) for _ in shares]
            for reach, seconds in pool.map(_traced, shares, folders):
                self._cost |= seconds
                for place, own in reach.items():
                    self._reach[place] |= own
        # Quick cases go first, and each clause has a turn before any has many.
        for case in self._cases:
            runs[case.clause.id] += 1
            self._cost[case.id] *= runs[case.clause.id]

    def cases_for(self, mutant):
        tree = ast.parse((twin.PACKAGE / mutant.file).read_text())
        statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
        around = [node for node in statements if node.lineno <= mutant.line <= node.end_lineno]
        first = max(node.lineno for node in around)
        ids = set().union(*(self._reach[mutant.file, n] for n in range(first, mutant.line + 1)))
        if not ids:
            # A constant or a default, which is evaluated on import.
            ids = {c.id for c in corpus.cases_of_kind("signature")}
            ids = ids.union(*(self._reach[file, None] for file in _with_importers(mutant.file)))
        return sorted((c for c in self._cases if c.id in ids), key=lambda c: self._cost[c.id])


def _with_importers(file):
    line = f"from spec_ref.{file.removesuffix('.py').replace('/', '.')} import"
    layers = (path for path in twin.PACKAGE.glob("nn/**/*.py") if line in path.read_text())
    return [file, *(str(p.relative_to(twin.PACKAGE)) for p in layers if p.stem != "__init__")]


def start(mutant, coverage, scratch, seconds):
    """The id of a process that exits with 0 if the mutant survives for `seconds`."""
    if process := os.fork():
        return process
    status = 1
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
        backend = twin.backend({mutant.file: mutant.make()})
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            cases = _timed(coverage.cases_for(mutant), seconds)
            status = int(any(failures(backend, cases, Path(folder))))
    finally:
        os._exit(status)


def _timed(cases, seconds):
    end = time.process_time() + seconds
    for case in itertools.takewhile(lambda _: time.process_time() < end, cases):
        signal.alarm(CASE_SECONDS)
        yield case
