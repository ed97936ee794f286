"""Module: pickling and copying."""

from __future__ import annotations

import copy
import pickle
from typing import Any

from conformance.clauses.module_trees import (
    clause,
    give_gradients,
    noting,
    snapshot,
    with_extra_state,
)
from conformance.harness.kit import Kit
from conformance.numerics.checks import equal, holds, same, same_items, warns


def duplicate(kit: Kit, module: Any) -> Any:
    """A copy made by way of the member under test."""
    if kit.member == "__reduce__":
        rebuild, arguments, state, *_ = module.__reduce__()
        twin = rebuild(*arguments)
        twin.__setstate__(copy.deepcopy(state))
        return twin
    if kit.member == "__reduce_ex__":
        return pickle.loads(pickle.dumps(module, pickle.HIGHEST_PROTOCOL))
    if kit.member == "__getstate__":
        return copy.deepcopy(module)
    twin = kit.cls.__new__(kit.cls)
    twin.__setstate__(pickle.loads(pickle.dumps(module.__getstate__())))
    return twin


@clause("copy", "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__")
def deep_copy(kit: Kit) -> None:
    """A pickle or deep copy has the same class, values, ties, mode and plain attributes, in memory
    of its own and without gradients. It computes what the original does."""
    module = with_extra_state(kit).eval()
    module.child.tied, module.note = module.w, ["text"]
    give_gradients(module)
    twin = duplicate(kit, module)
    same(type(twin), kit.cls)
    equal((repr(twin), twin.note, twin.training), (repr(module), ["text"], False))
    equal(snapshot(kit, twin), snapshot(kit, module))
    same_items([twin.child.tied, twin.w.grad, twin.w.requires_grad], [twin.w, None, True])
    holds(isinstance(twin.w, kit.nn.Parameter), "a parameter stays a Parameter")
    kit.assign(twin.w, [0, 0])
    kit.assign(twin.child.c, [0])
    kit.expect(module.w, [1, 2])
    kit.expect(module.child.c, [6])

    inputs = kit.typical_inputs()
    twin.to(kit.device)
    equal(kit.read(kit.run(twin.train(), *inputs)), kit.read(kit.run(module.train(), *inputs)))


@clause("copy-shallow", "__reduce_ex__")
def copy_shallow(kit: Kit) -> None:
    """copy.copy shares the original's tensors and children."""
    module = with_extra_state(kit)
    twin = copy.copy(module)
    holds(twin is not module, "another object")
    same_items([twin.w, twin.b, twin.child], [module.w, module.b, module.child])


@clause("copy-drops-hooks", "__getstate__", "__setstate__")
def copy_drops_hooks(kit: Kit) -> None:
    """A copy has none of the hooks, with a UserWarning if there were any, and takes new ones. The
    original keeps its own."""
    log: list[str] = []
    module, inputs = kit.module(), kit.typical_inputs()
    with warns(0):
        duplicate(kit, module)
    module.register_forward_pre_hook(noting(log, "old"))
    with warns(1):
        twin = duplicate(kit, module).to(kit.device)
    twin.register_forward_hook(noting(log, "new"))
    kit.run(twin, *inputs)
    kit.run(module, *inputs)
    equal(log, ["new", "old"])


@clause("copy-keeps-persistence", "__getstate__", "__setstate__")
def copy_keeps_persistence(kit: Kit) -> None:
    """A non-persistent buffer is copied, and stays out of the copy's state dict."""
    module = kit.module()
    module.register_buffer("scratch", kit.tensor([8]), persistent=False)
    twin = duplicate(kit, module)
    equal((kit.host(twin.scratch).tolist(), "scratch" in twin.state_dict()), ([8], False))


@clause("copy-keeps-frozen", "__getstate__", "__setstate__")
def copy_keeps_frozen(kit: Kit) -> None:
    """A frozen parameter is frozen in the copy."""
    module = with_extra_state(kit)
    module.w.requires_grad = False
    twin = duplicate(kit, module)
    equal((twin.w.requires_grad, twin.child.v.requires_grad), (False, True))


@clause("copy-drops-params-group", "__getstate__")
def copy_drops_params_group(kit: Kit) -> None:
    """The copy of a module with packed parameters has their values, and cpg is None."""
    module = with_extra_state(kit)
    module.make_contiguous_params_group()
    twin = duplicate(kit, module)
    same(twin.cpg, None)
    equal(snapshot(kit, twin), snapshot(kit, module))
    holds(module.cpg is not None, "the original keeps its group")
