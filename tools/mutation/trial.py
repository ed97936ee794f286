"""Runs the cases that reach a mutant's line, in a process that may crash or hang."""

import ast
import os
import resource
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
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


class Coverage:
    """Which cases reach each line of the unchanged twin."""

    def __init__(self, scratch):
        self._cases = list(filter(_is_tried, corpus.all_cases().values()))
        self._reach, self._cost = defaultdict(set), {}
        backend, runs = twin.backend({}), Counter()
        for case in self._cases:
            began = time.perf_counter()
            sys.settrace(self._tracer(case.id))
            failed = list(failures(backend, [case], scratch))
            sys.settrace(None)
            assert not failed, failed[0][1]
            # Quick cases go first, and each clause has a turn before any has many.
            runs[case.clause.id] += 1
            self._cost[case.id] = (time.perf_counter() - began) * runs[case.clause.id]

    def _tracer(self, case_id):
        def trace(frame, event, argument):
            root, _, file = frame.f_code.co_filename.partition("/")
            if root != twin.NAME:
                return None
            self._reach[file, frame.f_lineno if event == "line" else None].add(case_id)
            return trace

        return trace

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
    layers = (path for path in twin.PACKAGE.glob("nn/*.py") if line in path.read_text())
    return [file, *(f"nn/{path.name}" for path in layers if path.stem != "__init__")]


def start(mutant, coverage, scratch):
    """The id of a process that exits with 0 if the mutant survives."""
    if process := os.fork():
        return process
    status = 1
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
        backend = twin.backend({mutant.file: mutant.make()})
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            status = int(any(failures(backend, _timed(coverage.cases_for(mutant)), Path(folder))))
    finally:
        os._exit(status)


def _timed(cases):
    for case in cases:
        signal.alarm(CASE_SECONDS)
        yield case
