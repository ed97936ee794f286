"""Global tensors on several ranks: placements, conversions and gradients."""

from __future__ import annotations

import pickle
from itertools import product
from typing import Any

import numpy as np

from conformance.clauses.module_trees import tensors, with_extra_state
from conformance.harness.kit import Kit
from conformance.harness.ranks import SBPS, Ranks
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import equal, same
from conformance.operators import FIVE

alone = Chapter("global", ["flow"])
namespace = Chapter("global", ["flow"], kind="distributed")
clause = Chapter("global", ["Tensor"], kind="distributed")
modules = Chapter("global", FIVE, kind="distributed")

EACH_SBP = {sbp: params(sbp=sbp) for sbp in SBPS}
EACH_PAIR = {f"{old}-to-{new}": params(old=old, new=new) for old, new in product(SBPS, SBPS)}


def whole_numbers(kit: Kit, ranks: Ranks, dtype: str = "float32") -> np.ndarray:
    """Uneven along both axes, and exact in any order of summation."""
    return kit.random.randint(20, 100, (ranks.uneven, ranks.uneven + 1)).astype(dtype)


@alone("placement", "placement")
def placement(kit: Kit) -> None:
    """A placement has a type and sorted int64 ranks, given as an int, a sequence or a grid. It
    compares by value, hashes and pickles. No ranks is a RuntimeError."""
    where = kit.flow.placement("cpu", [1, 0])
    equal((where.type, where.ranks.tolist(), where.ranks.dtype.name), ("cpu", [0, 1], "int64"))
    equal(repr(where), 'oneflow.placement(type="cpu", ranks=[0, 1])')
    equal(len({where, kit.flow.placement("cpu", range(2)), pickle.loads(pickle.dumps(where))}), 1)
    equal(kit.flow.placement("cpu", 0).ranks.tolist(), [0])
    equal(kit.flow.placement("cpu", [[0, 1], [2, 3]]).ranks.shape, (2, 2))
    with kit.raises(RuntimeError):
        kit.flow.placement("cpu", [])


@alone("repeated-rank", "placement")
def repeated_rank(kit: Kit) -> None:
    """A placement that names a rank twice is a ValueError."""
    with kit.raises(ValueError):
        kit.flow.placement("cpu", [0, 0])


@namespace("world", "env")
def world(kit: Kit) -> None:
    """The ranks are numbered from 0, and placement.all and env.all_device_placement cover them. A
    rank beyond them is a RuntimeError when a tensor is to go there."""
    ranks = Ranks(kit, "cpu")
    equal(ranks.each(ranks.rank), list(range(ranks.count)))
    equal(
        [kit.flow.placement.all("cpu"), kit.flow.env.all_device_placement("cpu")], [ranks.all] * 2
    )
    with kit.raises(RuntimeError):
        ranks.local([1]).to_global(ranks.placement([0, ranks.count]), ranks.sbp("broadcast"))


@clause("from-pieces", "to_global", "to_local", cases=EACH_SBP)
def from_pieces(kit: Kit, sbp: str) -> None:
    """to_global takes each rank's tensor as its piece: pieces are joined, with the longer ones on
    the lowest ranks, and terms are added. shape and numpy() are the whole's, on every rank, and
    to_local gives the piece back."""
    ranks = Ranks(kit)
    whole = whole_numbers(kit, ranks)
    tensor = ranks.spread(whole, sbp)
    ranks.expect(tensor, whole, sbp)
    kit.expect_values(kit.host(tensor.to_local()), ranks.piece(whole, sbp))


@clause("first-copy", "to_global")
def first_copy(kit: Kit) -> None:
    """A broadcast takes rank 0's data. With copy=True each rank's own tensor stays as it was."""
    ranks = Ranks(kit)
    own = ranks.local([ranks.rank + 5, 1])
    tensor = own.to_global(ranks.all, ranks.sbp("broadcast"), copy=True)
    ranks.expect(tensor, [5, 1], "broadcast")
    tensor.to_local().fill_(9)
    kit.expect_values(kit.host(own), [ranks.rank + 5, 1])


@clause("bad-pieces", "to_global")
def bad_pieces(kit: Kit) -> None:
    """These are RuntimeErrors on every rank: a longer piece on the last rank, and copies or terms
    of different shapes."""
    ranks = Ranks(kit)
    own = ranks.local([1] * (3 if ranks.rank == ranks.count - 1 else 2))
    for sbp in ("split-0", "broadcast", "partial-sum"):
        with kit.raises(RuntimeError):
            own.to_global(ranks.all, ranks.sbp(sbp))
    ranks.expect(ranks.spread([4], "broadcast"), [4])


@clause("too-short", "to_global")
def too_short(kit: Kit) -> None:
    """Splitting one row among several ranks is a RuntimeError on every rank."""
    ranks = Ranks(kit)
    with kit.raises(RuntimeError):
        ranks.spread([[1, 2]], "broadcast").to_global(sbp=ranks.sbp("split-0"))
    with kit.raises(RuntimeError):
        ranks.spread([[1, 2]], "split-0")


@clause("conversion", "to_global", cases=EACH_PAIR)
def conversion(kit: Kit, old: str, new: str) -> None:
    """Any sbp converts to any other, and the global value stays."""
    ranks = Ranks(kit)
    for dtype in ("float32", "int64"):
        whole = whole_numbers(kit, ranks, dtype)
        source = ranks.spread(whole, old)
        ranks.expect(source.to_global(sbp=ranks.sbp(new)), whole, new, dtype)
        ranks.expect(source, whole, old, dtype)


@clause("uint8", "to_global")
def bytes_convert(kit: Kit) -> None:
    """uint8 converts too, from one split to another."""
    ranks = Ranks(kit)
    whole = kit.random.randint(0, 256, (2 * ranks.count, 3 * ranks.count), np.uint8)
    converted = ranks.spread(whole, "split-1").to_global(sbp=ranks.sbp("split-0"))
    ranks.expect(converted, whole, "split-0", "uint8")


@clause("terms", "to_global")
def terms(kit: Kit) -> None:
    """As a partial sum, a broadcast is its data on rank 0 and zeros elsewhere, and a split is each
    piece with zeros around it."""
    ranks = Ranks(kit)
    whole = whole_numbers(kit, ranks)
    own_rows = np.isin(np.arange(len(whole)), ranks.piece(np.arange(len(whole)), "split-0"))
    for sbp, kept in (("broadcast", ranks.rank == 0), ("split-0", own_rows[:, None])):
        term = ranks.spread(whole, sbp).to_global(sbp=ranks.sbp("partial-sum")).to_local()
        kit.expect_values(kit.host(term), whole * kept)


@clause("placements", "to_global", cases=EACH_SBP)
def placements(kit: Kit, sbp: str) -> None:
    """A tensor moves between placements with its value. A rank outside the placement has an empty
    piece, and still knows the shape and gets the value."""
    ranks = Ranks(kit)
    whole = whole_numbers(kit, ranks)
    tensor = ranks.spread(whole, sbp)
    for members in (range(1, ranks.count), [0]):
        where = ranks.placement(members)
        tensor = tensor.to_global(placement=where)
        ranks.expect(tensor, whole, sbp, on=where)
        same(tensor.to_local().numel() == 0, ranks.rank not in members)
    ranks.expect(tensor.to_global(ranks.all, ranks.sbp("split-1")), whole, "split-1")


@clause("from-one-rank", "to_global")
def from_one_rank(kit: Kit) -> None:
    """The local tensors of ranks outside the placement are ignored."""
    ranks = Ranks(kit)
    last = ranks.placement([ranks.count - 1])
    own = ranks.local([[1, 2]] if ranks.rank == ranks.count - 1 else [])
    ranks.expect(own.to_global(last, ranks.sbp("broadcast")), [[1, 2]], "broadcast", on=last)


@namespace("creation", "tensor", cases=EACH_SBP)
def creation(kit: Kit, sbp: str) -> None:
    """With a placement and an sbp, flow.tensor takes its data as the whole value."""
    ranks = Ranks(kit)
    whole = whole_numbers(kit, ranks)
    ranks.expect(kit.flow.tensor(whole, placement=ranks.all, sbp=ranks.sbp(sbp)), whole, sbp)


@clause("arithmetic", "to_global", cases=EACH_PAIR)
def arithmetic(kit: Kit, old: str, new: str) -> None:
    """Sums and products of global tensors are those of their global values, in any layouts."""
    ranks = Ranks(kit)
    a, b = whole_numbers(kit, ranks), whole_numbers(kit, ranks)
    left, right = ranks.spread(a, old), ranks.spread(b, new)
    ranks.expect(left * right - 3, a * b - 3)
    ranks.expect(left + right.sum(0), a + b.sum(0))
    ranks.expect(left.sum(), a.sum())


@clause("gradients", "to_global", cases=EACH_PAIR)
def gradients(kit: Kit, old: str, new: str) -> None:
    """A gradient passes back through any conversion, and has the value that one process gives."""
    ranks = Ranks(kit)
    whole, weights = whole_numbers(kit, ranks), whole_numbers(kit, ranks)
    leaf = ranks.spread(whole, old).requires_grad_()
    for times in (1, 2):
        (leaf.to_global(sbp=ranks.sbp(new)) * ranks.spread(weights, "split-0")).sum().backward()
        ranks.expect(leaf.grad, weights * times)


@clause("gradient-across-placements", "to_global")
def gradient_across_placements(kit: Kit) -> None:
    """A gradient comes back from work that one rank did alone."""
    ranks = Ranks(kit)
    whole = whole_numbers(kit, ranks)
    leaf = ranks.spread(whole, "split-0").requires_grad_()
    moved = leaf.to_global(ranks.placement([ranks.count - 1]), ranks.sbp("broadcast"))
    (moved * moved).sum().backward()
    ranks.expect(leaf.grad, 2 * whole, "split-0")


@clause("local-gradients", "to_global", "to_local")
def local_gradients(kit: Kit) -> None:
    """A local piece gets its part of the global gradient, and a global tensor the ranks' gradients
    of its pieces."""
    ranks = Ranks(kit)
    whole, weights = whole_numbers(kit, ranks), whole_numbers(kit, ranks)
    own_weights = ranks.piece(weights, "split-0")
    if kit.member == "to_global":
        own = ranks.local(ranks.piece(whole, "split-0")).requires_grad_()
        joined = own.to_global(ranks.all, ranks.sbp("split-0"))
        (joined * ranks.spread(weights, "broadcast")).sum().backward()
        kit.expect_values(kit.host(own.grad), own_weights)
    else:
        leaf = ranks.spread(whole, "split-0").requires_grad_()
        (leaf.to_local() * ranks.local(own_weights)).sum().backward()
        ranks.expect(leaf.grad, weights, "split-0")


@modules(
    "module",
    "to_global",
    "to_local",
    cases={s: EACH_SBP[s] for s in ("broadcast", "split-0", "partial-sum")},
)
def module_state(kit: Kit, sbp: str) -> None:
    """Module.to_global takes each rank's parameters and buffers as pieces: a broadcast has rank
    0's, a split joins them and a partial sum adds them. to_local gives each rank its piece."""
    ranks, module = Ranks(kit), with_extra_state(kit)
    if hasattr(module, "num_batches_tracked"):
        module.num_batches_tracked = None
    pieces = np.array([[rank + 1, 10 * rank] for rank in range(ranks.count)], np.float32)
    kit.assign(module.w, pieces[ranks.rank])
    module.to_global(ranks.all, ranks.sbp(sbp))
    equal({tensor.placement for tensor in tensors(module).values()}, {ranks.all})
    due = {"broadcast": pieces[0], "split-0": pieces.ravel(), "partial-sum": pieces.sum(0)}
    ranks.expect(module.w, due[sbp], sbp)
    own = pieces[0 if sbp == "broadcast" else ranks.rank]
    kit.expect_values(kit.host(module.to_local().w), own)


@namespace("checkpoint", "save", "load")
def checkpoint(kit: Kit) -> None:
    """With global_dst_rank one rank saves the whole values. With global_src_rank one rank loads
    them, placed on itself, and a global module takes them into its own layout."""
    ranks, path = Ranks(kit), str(kit.folder() / "saved")
    whole, last = kit.normal(ranks.uneven), ranks.count - 1
    kit.flow.save({"w": ranks.spread(whole, "split-0")}, path, global_dst_rank=last)
    loaded: Any = kit.flow.load(path, global_src_rank=last)
    ranks.expect(loaded["w"], whole, on=kit.flow.placement("cpu", ranks=[last]))
    module = kit.nn.Module()
    module.w = kit.nn.Parameter(ranks.spread(np.zeros_like(whole), "split-0"))
    module.load_state_dict(loaded)
    ranks.expect(module.w, whole, "split-0")
