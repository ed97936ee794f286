"""DistributedDataParallel and SyncBatchNorm, where each rank has a local part of the batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.module_trees import parameter, plain, tensors
from conformance.harness import bounds_device, runs
from conformance.harness.kit import Kit
from conformance.harness.ranks import Ranks
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import equal, same
from conformance.numerics.tolerances import Expected

alone = Chapter("data-parallel", ["parallel"], vectors=False)
wrapping = Chapter("data-parallel", ["parallel"], kind="distributed")
syncing = Chapter("sync-batch-norm", ["SyncBatchNorm"], kind="distributed")

DDP = "DistributedDataParallel"


def _scaling(kit: Kit, first: float = 1, forward: Any = None, **options: Any) -> Any:
    """A wrapped module with the parameters w and idle, and the buffer b. It returns x * w."""
    module = plain(kit, forward=forward or (lambda self, x: x * self.w))
    module.w, module.idle = parameter(kit, first), parameter(kit, first)
    module.register_buffer("b", kit.tensor([first]))
    return kit.run(kit.cls.DistributedDataParallel, module, **options)


def _mean_rank(ranks: Ranks, times: float = 1) -> Expected:
    """Of 1, 2, ... up to the number of ranks."""
    return Expected([times * (ranks.count + 1) / 2], 1e-6 * times * ranks.count)


@alone("same-module", DDP)
def same_module(kit: Kit) -> None:
    """It returns the very module, whose state keys and results stay as they were."""
    module = plain(kit, forward=lambda self, x: x * self.w)
    module.w = parameter(kit, 3)
    same(kit.run(kit.cls.DistributedDataParallel, module), module)
    equal(list(module.state_dict()), ["w"])
    kit.expect(kit.run(module, kit.input([2])), [6])


@wrapping("first-rank", DDP)
def first_rank(kit: Kit) -> None:
    """The parameters take the values of rank 0 at once, and the buffers before each call."""
    own = Ranks(kit).rank + 1
    module = _scaling(kit, own)
    kit.expect(module.w, [1])
    for value in (own, 10 * own):
        kit.assign(module.b, [value])
        kit.run(module, kit.input([1]))
        kit.expect(module.b, [value // own])


@wrapping("no-broadcast", DDP, cases={n: params(kept=n) for n in ("buffers", "parameters")})
def no_broadcast(kit: Kit, kept: str) -> None:
    """Without broadcast_buffers or broadcast_parameters, each rank keeps its own of those."""
    own = Ranks(kit).rank + 1
    module = _scaling(kit, own, None, **{f"broadcast_{kept}": False})
    kit.run(module, kit.input([1]))
    kit.expect(module.b, [own if kept == "buffers" else 1])
    kit.expect(module.w, [own if kept == "parameters" else 1])


@wrapping("average", DDP)
def average(kit: Kit) -> None:
    """After a backward pass each parameter has the mean of the ranks' gradients, and a further pass
    adds its own mean. An input's gradient stays the rank's own."""
    ranks, module = Ranks(kit), _scaling(kit, 3)
    for passes in (1, 2):
        x = kit.input([ranks.rank + 1], gradient=True)
        kit.backward(kit.run(module, x), kit.array([1]))
        kit.expect(module.w.grad, _mean_rank(ranks, passes))
        kit.expect(x.grad, [3])


@wrapping("unused", DDP)
def unused(kit: Kit) -> None:
    """A parameter that a rank did not use counts there as having a gradient of zeros."""
    ranks = Ranks(kit)
    module = _scaling(kit, 1, lambda self, x: x * (self.w if ranks.rank else self.idle))
    kit.backward(kit.run(module, kit.input([ranks.count])), kit.array([1]))
    kit.expect(module.idle.grad, Expected([1], 1e-6))
    kit.expect(module.w.grad, Expected([ranks.count - 1], 1e-6 * ranks.count))


@wrapping("containers", DDP, cases={"tuple": params(key=1), "dict": params(key="y")})
def containers(kit: Kit, key: Any) -> None:
    """The output may be a tuple or a dict of tensors. A backward pass from any of them averages."""

    def forward(self: Any, x: Any) -> Any:
        return {"y": x * self.w} if key == "y" else (x * self.idle, x * self.w)

    ranks, module = Ranks(kit), _scaling(kit, 1, forward)
    kit.backward(kit.run(module, kit.input([ranks.rank + 1]))[key], kit.array([1]))
    kit.expect(module.w.grad, _mean_rank(ranks))


def _network(kit: Kit, norm: str) -> Any:
    nn = kit.nn
    middle = getattr(nn, norm)(3) if norm else nn.Identity()
    layers = nn.Conv2d(2, 3, 2), middle, nn.Tanh(), nn.Flatten(), nn.Linear(12, 2)
    return nn.Sequential(*layers).to(kit.device)


def _mean_square(y: Any) -> Any:
    return (y * y).sum() * (1 / y.numel())


@wrapping("training", DDP, cases={"plain": params(norm=""), "synced": params(norm="SyncBatchNorm")})
def training(kit: Kit, norm: str) -> None:
    """Training on equal shares of a batch equals training on the whole. At each step the gradients
    and the running statistics are those of one process, and all ranks keep the same weights."""
    ranks, network = Ranks(kit), _network(kit, norm)
    for weight in network.parameters():
        kit.assign(weight, kit.noise.uniform(tuple(weight.shape), -0.5, 0.5 + ranks.rank))
    network = kit.cls.DistributedDataParallel(network)
    optimizer = kit.flow.optim.SGD(network.parameters(), lr=0.25)
    judge = kit.on(bounds_device.backend())
    whole = _network(judge, norm and "BatchNorm2d")
    for _ in range(3):
        x = kit.normal(
            (3 * ranks.count, 2, 3, 3), np.arange(3 * ranks.count).reshape(-1, 1, 1, 1) / 4
        )
        for name, tensor in tensors(whole).items():
            tensor.data, tensor.grad = judge.uploaded(kit.host(tensors(network)[name])), None
        _mean_square(whole(judge.uploaded(x))).backward()

        optimizer.zero_grad()
        _mean_square(kit.run(network, kit.input(ranks.piece(x, "split-0")))).backward()
        for (name, got), due in zip(tensors(network).items(), tensors(whole).values(), strict=True):
            got, due = (got.grad, due.grad) if due.requires_grad else (got, due)
            runs.expect(kit, name, got, bounds_device.due(due))
        optimizer.step()
        bits = np.concatenate([kit.host(p).ravel().view(np.int32) for p in network.parameters()])
        equal(ranks.each(bits), [bits.tolist()] * ranks.count)


@syncing(
    "joined-batch",
    "forward",
    cases={
        "uneven": params(first=4, rest=2, plane=(3, 2)),
        "one-value-each": params(first=1, rest=1, plane=(), affine=False),
        "empty-ranks": params(first=3, rest=0, plane=(5,)),
        "untracked": params(first=2, rest=3, plane=(2, 2, 2), track_running_stats=False),
        "no-momentum": params(first=2, rest=2, plane=(3,), momentum=None),
        "large-mean": params(first=40, rest=30, plane=(7,), mean=2000),
    },
)
def joined_batch(
    kit: Kit, first: int, rest: int, plane: Any, mean: float = 0, **options: Any
) -> None:
    """In training the ranks' inputs are one batch, whatever their sizes. The outputs, the inputs'
    gradients and the running statistics are those of one process, and the ranks' gradients of a
    parameter add up to that one's."""
    ranks, options = Ranks(kit), {"num_features": 3} | options
    ends = np.cumsum([0, first, *[rest] * (ranks.count - 1)])
    own, module = slice(*ends[ranks.rank : ranks.rank + 2]), runs.construct(kit, options)
    for weight in module.parameters():
        kit.assign(weight, kit.noise.uniform(3, 0.5, 2))
    whole = runs.Reference(kit, options, "BatchNorm" + f"{max(len(plane), 1)}d")
    for _ in range(2):
        drift = np.arange(ends[-1]).reshape(-1, 1, *[1] * len(plane)) * 3 / ends[-1]
        x = kit.normal((ends[-1], 3, *plane), mean + drift)
        dy, leaf = kit.normal(x.shape, drift), kit.input(x[own], gradient=True)
        due = whole.call({n: kit.host(t) for n, t in tensors(module).items()}, [x], training=True)
        due |= whole.gradients(dy)
        module.zero_grad()
        kit.backward(y := kit.run(module, leaf), dy[own])
        runs.expect(kit, "y", y, due["y"][own])
        runs.expect(kit, "dx", leaf.grad, due["dx"][own])
        for name, buffer in module.named_buffers():
            runs.expect(kit, name, buffer, due[name])
        for name, weight in module.named_parameters():
            terms = weight.grad.detach().clone().to_global(ranks.all, ranks.sbp("partial-sum"))
            ranks.expect(terms, due[f"d{name}"].expected())


@syncing("eval-alone", "forward")
def eval_alone(kit: Kit) -> None:
    """In eval mode the ranks exchange nothing, so one of them may make a call alone."""
    if Ranks(kit).rank == 0:
        module = kit.make(1, eps=3.0, track_running_stats=False).eval()
        kit.expect(kit.run(module, kit.input([[1], [3]])), Expected([[-0.5], [0.5]], 1e-6))


@Chapter("batch-norm-1d", ["BatchNorm1d"], kind="distributed")("local-batch", "forward")
def local_batch(kit: Kit) -> None:
    """Unlike SyncBatchNorm, the class and its function take a local input as the whole batch."""
    own = 8 * Ranks(kit).rank
    x, due = kit.input([[own + 1], [own + 3]]), Expected([[-0.5], [0.5]], 1e-5)
    module = kit.make(1, eps=3.0, momentum=0.5)
    kit.expect(kit.run(module, x), due)
    kit.expect(module.running_mean, Expected([own / 2 + 1], 1e-5))
    state = module.running_mean, module.running_var, module.weight, module.bias
    kit.expect(kit.run(kit.nn.functional.batch_norm, x, *state, True, 0.5, 3.0), due)
