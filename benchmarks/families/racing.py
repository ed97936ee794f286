"""One task on both sides, with the same weights and inputs. The results are compared first."""

from __future__ import annotations

import importlib
import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple, cast

import numpy as np

import spec_ref
from benchmarks.families.networks import CLASSES
from benchmarks.families.tasks import MEMORY, NETWORKS, Task
from conformance.harness.kit import Kit
from conformance.timing.bandwidth import copy_timer
from conformance.timing.contestant import let_threads_rest
from conformance.timing.estimates import estimate
from conformance.timing.workload import PAST_CACHE_BYTES

ROUNDS = 7
ROUND_SECONDS = 0.03
# A layer's inputs take turns, and together are larger than a CPU's cache.
HOST_CACHE_BYTES = 64 * 2**20
# Of the norm of a difference. A network's gradients pass many kinks, where a rounding picks a side.
AGREEMENT, THROUGH_KINKS = 1e-3, 0.1


class Side(NamedTuple):
    flow: Any
    device: str
    synchronize: Callable[[], None]

    def tensor(self, values: np.ndarray) -> Any:
        return self.flow.tensor(values, device=self.device)


def own_side(backend: str) -> Side:
    loaded = spec_ref.load_backend(backend)
    return Side(loaded.flow, loaded.device, loaded.synchronize)


def torch_side(device: str) -> Side:
    torch = importlib.import_module("torch")
    # Our float32 is never TF32.
    torch.backends.cudnn.allow_tf32 = False
    return Side(torch, device, torch.cuda.synchronize if device == "cuda" else lambda: None)


class Race(NamedTuple):
    seconds: float
    speedup: float
    """PyTorch's time over ours."""
    share: float | None
    """The time to copy a layer's compulsory bytes, over ours."""


def inputs_of(task: Task) -> list[np.ndarray]:
    random, shape = np.random.default_rng(0), task.shape
    if task.words:
        return [random.integers(task.words, size=shape)]
    x = random.standard_normal(shape, np.float32)
    if task.second == "classes":
        return [x, random.integers(CLASSES, size=shape[0])]
    return [x, random.random(shape, np.float32)] if task.second else [x]


class Runner:
    """Calling it does the task once, on the next of its inputs, and gives the results."""

    def __init__(self, side: Side, task: Task, copies: int = 1, like: Runner | None = None) -> None:
        self.side, self._task, self._dy = side, task, None
        self._module = task.build(side.flow)
        if like is not None:
            state = like._module.state_dict()
            self._module.load_state_dict({n: side.tensor(_host(t)) for n, t in state.items()})
        self._module.to(side.device)
        self._parameters = list(self._module.parameters())
        values = inputs_of(task)
        self._inputs = cycle([list(map(side.tensor, values)) for _ in range(copies)])
        if task.group == NETWORKS:
            self._module.train(task.backward)
            self._optimizer = side.flow.optim.SGD(self._parameters, lr=1e-3, momentum=0.9)
            nn = side.flow.nn
            self._loss = nn.CrossEntropyLoss() if task.second == "classes" else nn.MSELoss()

    def __call__(self) -> list[Any]:
        inputs, is_network = next(self._inputs), self._task.group == NETWORKS
        if self._task.backward:
            return self._train(*inputs) if is_network else self._with_backward(*inputs)
        with self.side.flow.no_grad():
            return [self._module(*(inputs[:1] if is_network else inputs))]

    def _train(self, x: Any, target: Any) -> list[Any]:
        self._optimizer.zero_grad(set_to_none=True)
        y = self._module(x)
        self._loss(y, target).backward()
        self._optimizer.step()
        return [y, self._parameters[0].grad]

    def _with_backward(self, x: Any, *others: Any) -> list[Any]:
        leaves = [*([] if self._task.words else [x.requires_grad_()]), *self._parameters]
        y = self._module(x, *others)
        if self._dy is None:
            values = np.random.default_rng(1).standard_normal(tuple(y.shape), np.float32)
            self._dy = self.side.tensor(values)
        y.backward(self._dy)
        results = [y, *(leaf.grad for leaf in leaves)]
        for leaf in leaves:
            leaf.grad = None
        return results

    def seconds_each(self, calls: int) -> float:
        let_threads_rest()
        if calls > 1:
            self()
        self.side.synchronize()
        began = time.perf_counter()
        for _ in range(calls):
            self()
        self.side.synchronize()
        return (time.perf_counter() - began) / calls


def _host(tensor: Any) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _require_agreement(task: Task, own: list[Any], theirs: list[Any]) -> None:
    for place, pair in enumerate(zip(own, theirs, strict=True)):
        got, due = (_host(tensor).astype(np.float64) for tensor in pair)
        allowed = THROUGH_KINKS if place and task.group == NETWORKS else AGREEMENT
        if not (gap := np.linalg.norm(got - due) / np.linalg.norm(due)) <= allowed:
            raise RuntimeError(f"{task.title}: result {place} differs from PyTorch's by {gap:.2g}")


def _compulsory_bytes(task: Task, results: list[Any]) -> int:
    x, (y, *gradients) = math.prod(task.shape), (result.numel() for result in results)
    forward = (y if task.words else x) + y + x * (task.second == "tensor")
    return 4 * (forward + task.backward * (y + sum(gradients) + task.reads_back * x))


def agreeing_runners(
    task: Task, own_side: Side, their_side: Side, copies: int = 1
) -> tuple[Runner, Runner, int]:
    """Ours and PyTorch's, and a layer's compulsory bytes."""
    own = Runner(own_side, task, copies)
    theirs = Runner(their_side, task, copies, like=own)
    results, their_results = own(), theirs()
    if not task.is_random:
        _require_agreement(task, results, their_results)
    return own, theirs, _compulsory_bytes(task, results)


def race(task: Task, own_side: Side, their_side: Side, rounds: int = ROUNDS) -> Race:
    on_host = their_side.device == "cpu"
    room = HOST_CACHE_BYTES if on_host else PAST_CACHE_BYTES
    copies = min(math.ceil(room / (4 * math.prod(task.shape))), 32) if task.group == MEMORY else 1
    own, theirs, moved = agreeing_runners(task, own_side, their_side, copies)
    timers: list[Callable[[int], float]] = [own.seconds_each, theirs.seconds_each]
    with ExitStack() as stack:
        if task.group == MEMORY:
            # A side has all that the timer uses of a kit.
            timers.append(stack.enter_context(copy_timer(cast(Kit, own_side), moved, on_host)))
        turns = [partial(timer, math.ceil(ROUND_SECONDS / timer(1))) for timer in timers]
        times = [[turn() for turn in turns] for _ in range(rounds)]
    seconds, their_seconds, *floor = (estimate(each).value for each in zip(*times, strict=True))
    return Race(seconds, their_seconds / seconds, floor[0] / seconds if floor else None)


def growth(task: Task, side: Side) -> float:
    """The time for a batch of ten times a third of the task's, over that for the third."""
    third, rest = math.ceil(task.shape[0] / 3), task.shape[1:]
    # The smaller's inputs take turns, so that they too miss the cache.
    small = Runner(side, task._replace(shape=(third, *rest)), copies=10)
    large = Runner(side, task._replace(shape=(10 * third, *rest)))
    calls = 1 if task.group == NETWORKS else 10
    times = [(small.seconds_each(calls), large.seconds_each(1)) for _ in range(4)]
    small_seconds, large_seconds = map(min, zip(*times, strict=True))
    return large_seconds / small_seconds
