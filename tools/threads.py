"""Ranks as threads of this process, for checks that cannot afford an mpiexec for each backend."""

import pickle
import queue
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from unittest import mock

from conformance.harness import execution
from conformance.runner.rank import shared
from spec_ref.core import ranks


def _world_class(base):
    class ThreadWorld(base):
        def __init__(self, rank, boxes):
            self.rank, self.size, self._boxes = rank, len(boxes), boxes

        def _deliver(self, letters, seconds):
            for box, letter in zip(self._boxes, letters, strict=True):
                box[self.rank].put(pickle.loads(pickle.dumps(letter)))
            return [box.get(timeout=20) for box in self._boxes[self.rank]]

    return ThreadWorld


def _one_at_a_time(function):
    lock = threading.Lock()

    def locked(*arguments):
        with lock:
            return function(*arguments)

    return locked


def run_on_ranks(backend, case, scratch, size):
    """The worst of the ranks' outcomes."""
    boxes = [[queue.SimpleQueue() for _ in range(size)] for _ in range(size)]
    own, tracer = threading.local(), sys.gettrace()
    # A mutant is a second copy of the reference, with a module for ranks of its own.
    modules = {ranks, sys.modules[backend.flow.Tensor.__module__.replace("tensor", "ranks")]}

    def as_rank(rank):
        sys.settrace(tracer)
        own.worlds = {module: _world_class(module.World)(rank, boxes) for module in modules}
        return shared(execution.run_case(backend, case, scratch), None)

    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(mock.patch.object(module, "world", lambda m=module: own.worlds[m]))
        # It parses source, which Python 3.11 cannot do on two threads at once.
        stack.enter_context(
            mock.patch.object(execution, "_explain", _one_at_a_time(execution._explain))
        )
        # run_case changes the filters, and its threads would restore each other's.
        stack.enter_context(warnings.catch_warnings())
        with ThreadPoolExecutor(size) as threads:
            return next(threads.map(as_rank, range(size)))
