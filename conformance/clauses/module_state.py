"""Module: state dicts."""

from __future__ import annotations

import gc
import weakref
from collections import OrderedDict
from typing import Any

import numpy as np

from conformance.clauses.module_trees import (
    all_keys,
    clause,
    noting,
    own_keys,
    plain,
    snapshot,
    tensors,
    with_extra_state,
)
from conformance.harness.kit import Kit
from conformance.numerics.checks import equal, holds, same, same_items


def other_state(kit: Kit, module: Any) -> dict[str, Any]:
    """A full state dict on the CPU, with each value 10 more than the module's."""
    return {
        key: kit.tensor(np.asarray(kit.host(value) + 10), device="cpu")
        for key, value in module.state_dict().items()
    }


@clause("state-dict", "state_dict")
def state_dict(kit: Kit) -> None:
    """state_dict is an OrderedDict of parameters, persistent buffers, then each child's. A shared
    object appears under every path, and an empty slot under none. Values share their memory."""
    module = with_extra_state(kit)
    module.again = module.child
    module.register_buffer("scratch", kit.tensor([0]), persistent=False)
    module.register_parameter("no_parameter", None)
    module.register_buffer("no_buffer", None)
    module.add_module("no_child", None)
    state = module.state_dict()
    holds(isinstance(state, OrderedDict), f"an OrderedDict, not {type(state).__name__}")
    equal(list(state), [*all_keys(kit), "again.v", "again.c"])
    kit.assign(module.w, [8, 9])
    kit.assign(module.child.c, [7])
    for key, values in {"w": [8, 9], "b": [3, 4], "child.v": [5], "again.c": [7]}.items():
        kit.expect(state[key], values)


@clause("state-dict-arguments", "state_dict")
def state_dict_arguments(kit: Kit) -> None:
    """state_dict fills and returns a given destination, puts the prefix before each key as it is,
    and with keep_vars gives the very parameters and buffers."""
    module, destination = with_extra_state(kit), {"old": 1}
    same(module.state_dict(destination=destination, prefix="net_"), destination)
    equal(list(destination), ["old", *(f"net_{key}" for key in all_keys(kit))])
    kept = module.state_dict(keep_vars=True)
    same_items(kept.values(), (tensors(module)[key] for key in all_keys(kit)))


@clause("state-detached", "state_dict", "_save_to_state_dict")
def state_detached(kit: Kit) -> None:
    """Without keep_vars, the saved values are detached."""
    module = with_extra_state(kit)
    state: dict[str, Any] = {}
    getattr(module, kit.member)(destination=state, prefix="", keep_vars=False)
    equal({key for key, value in state.items() if value.requires_grad}, set())
    holds(state["w"] is not module.w and module.w.requires_grad, "w itself still trains")


@clause("state-metadata", "state_dict")
def state_metadata(kit: Kit) -> None:
    """A state dict's _metadata maps each module's path, repeats included, to its version. A
    destination that has no such attribute gets none."""
    module = with_extra_state(kit)
    module.again = module.child
    metadata = module.state_dict()._metadata
    equal(list(metadata.items()), [(path, {"version": 1}) for path in ("", "child", "again")])
    equal(hasattr(module.state_dict(destination=OrderedDict()), "_metadata"), False)


@clause("save-own", "_save_to_state_dict")
def save_own(kit: Kit) -> None:
    """_save_to_state_dict writes the module's own state alone and returns None. state_dict uses an
    override of it."""
    module = with_extra_state(kit)
    module.register_buffer("scratch", kit.tensor([0]), persistent=False)
    state: dict[str, Any] = {}
    same(module._save_to_state_dict(state, "net.", True), None)
    equal(list(state), [f"net.{key}" for key in own_keys(kit)])
    same_items(state.values(), (getattr(module, key) for key in own_keys(kit)))
    custom = with_extra_state(
        kit, _save_to_state_dict=lambda self, state, prefix, keep: state.update(k=1)
    )
    equal(list(custom.state_dict()), ["k", "child.v", "child.c"])


@clause("state-pre-hook", "register_state_dict_pre_hook")
def state_pre_hook(kit: Kit) -> None:
    """The hook gets the module, the prefix and keep_vars before the module's entries are written.
    Its answer is ignored."""
    log: list[Any] = []
    parent = kit.nn.Module()
    parent.net = module = with_extra_state(kit)
    module.register_state_dict_pre_hook(noting(log, answer={"ignored": 1}))
    module.register_state_dict_pre_hook(lambda owner, *rest: setattr(owner, "b", None))
    equal(list(parent.state_dict(keep_vars=True)), [f"net.{k}" for k in all_keys(kit) if k != "b"])
    equal(log, [(module, "net.", True)])


@clause("state-hook", "_register_state_dict_hook")
def state_hook(kit: Kit) -> None:
    """The hook gets the module, the dict so far, the prefix and the metadata once the module's
    subtree is written. Its edits always count; a dict that it returns counts only on the module
    that state_dict was called on."""
    log: list[Any] = []

    def hook(owner: Any, state: Any, prefix: str, metadata: Any) -> Any:
        log.append((owner, list(state), prefix, metadata))
        del state[prefix + "w"]
        return {"replaced": 1}

    parent = kit.nn.Module()
    parent.register_buffer("first", kit.tensor([0]))
    parent.net = module = with_extra_state(kit)
    module._register_state_dict_hook(hook)
    keys = ["first", *(f"net.{key}" for key in all_keys(kit))]
    equal(list(parent.state_dict()), [key for key in keys if key != "net.w"])
    equal(log, [(module, keys, "net.", kit.module().state_dict()._metadata[""])])
    equal(module.state_dict(), {"replaced": 1})


@clause("load", "load_state_dict")
def load(kit: Kit) -> None:
    """Loading copies values in place. Each tensor keeps its identity, dtype, device and
    requires_grad, and shares no memory with the dict, which is left unchanged."""
    module = with_extra_state(kit)
    module.child.v.requires_grad = False
    before, state = tensors(module), other_state(kit, module)
    state["b"] = kit.tensor([13, 14], "float64", "cpu")
    given = dict(state)
    result = module.load_state_dict(state)
    equal((list(result.missing_keys), list(result.unexpected_keys)), ([], []))
    equal((repr(result), str(result)), ("<All keys matched successfully>",) * 2)
    equal(list(state), list(given))
    same_items(state.values(), given.values())
    same_items(tensors(module).values(), before.values())
    equal((module.w.requires_grad, module.child.v.requires_grad), (True, False))

    due = {key: kit.host(value) for key, value in state.items()}
    for value in state.values():
        value.zero_()
    for key, tensor in tensors(module).items():
        kit.expect(tensor, due[key], "int64" if key == "num_batches_tracked" else "float32")


@clause("load-then-call", "load_state_dict")
def load_then_call(kit: Kit) -> None:
    """A module that has loaded another's state, by way of the CPU, computes what that one does."""
    source, target, inputs = kit.module(), kit.module(), kit.typical_inputs()
    source.load_state_dict(other_state(kit, source))
    target.load_state_dict({key: value.cpu() for key, value in source.state_dict().items()})
    outputs = [kit.read(kit.run(m.eval(), *inputs)) for m in (target, source)]
    equal(outputs[0], outputs[1])


@clause("load-arrays", "load_state_dict")
def load_arrays(kit: Kit) -> None:
    """NumPy arrays load as tensors do."""
    module = with_extra_state(kit)
    module.load_state_dict({"w": np.array([7, 8], np.float32)}, strict=False)
    kit.expect(module.w, [7, 8])


@clause("load-tied", "load_state_dict")
def load_tied(kit: Kit) -> None:
    """A tied tensor stays tied, with the value of its last key in the module's order."""
    module = with_extra_state(kit)
    module.child.tied = module.w
    module.load_state_dict({"child.tied": kit.tensor([9, 9]), "w": kit.tensor([8, 8])}, False)
    same(module.child.tied, module.w)
    kit.expect(module.w, [9, 9])


@clause("load-keys", "load_state_dict")
def load_keys(kit: Kit) -> None:
    """Missing and unexpected keys are returned in the module's order or, if strict, named in one
    RuntimeError. The keys of empty slots and non-persistent buffers are unexpected. What fits
    is loaded either way."""
    for strict in (False, True):
        module = with_extra_state(kit)
        module.register_parameter("hole", None)
        module.register_buffer("scratch", kit.tensor([0]), persistent=False)
        state = other_state(kit, module)
        del state["w"], state["child.c"]
        state.update(dict.fromkeys(["child.extra", "hole", "scratch"], kit.tensor([1])))
        if strict:
            with kit.raises(RuntimeError, naming=("child.c", "child.extra", "hole", "scratch")):
                module.load_state_dict(state)
        else:
            missing, unexpected = module.load_state_dict(state, strict=False)
            equal((missing, unexpected), (["w", "child.c"], ["hole", "scratch", "child.extra"]))
        for key, values in {"w": [1, 2], "b": [13, 14], "child.v": [15], "scratch": [0]}.items():
            kit.expect(tensors(module)[key], values)

    module = with_extra_state(kit)
    state = other_state(kit, module)
    for one_sided in ({**state, "extra": state["w"]}, {k: v for k, v in state.items() if k != "b"}):
        with kit.raises(RuntimeError):
            module.load_state_dict(one_sided)
        text = repr(module.load_state_dict(one_sided, strict=False))
        holds("missing_keys=" in text, f"a text that lists the keys, not {text}")


@clause("load-stray-keys", "load_state_dict")
def load_stray_keys(kit: Kit) -> None:
    """A key below a tensor, or below an empty child slot, is unexpected."""
    module = with_extra_state(kit)
    module.add_module("hole", None)
    state = {**module.state_dict(), "w.x": kit.tensor([1]), "hole.x": kit.tensor([1])}
    equal(module.load_state_dict(state, strict=False).unexpected_keys, ["w.x", "hole.x"])


@clause("load-shapes", "load_state_dict")
def load_shapes(kit: Kit) -> None:
    """A value of another shape is a RuntimeError that names its key, strict or not, even if it
    would broadcast. That tensor is left alone, and the others are loaded."""
    for strict, key, shape in [(True, "b", (3,)), (False, "b", (1,)), (False, "child.c", ())]:
        module = with_extra_state(kit)
        before = snapshot(kit, module)
        state = {**other_state(kit, module), key: kit.tensor(np.zeros(shape, np.float32))}
        with kit.raises(RuntimeError, naming=(key,)):
            module.load_state_dict(state, strict=strict)
        equal(snapshot(kit, module)[key], before[key])
        kit.expect(module.child.v, [15])


@clause("load-metadata", "load_state_dict")
def load_metadata(kit: Kit) -> None:
    """Each module is given the entry of the dict's _metadata for its own path, or an empty one."""
    log: list[Any] = []
    module = kit.module()
    module.first, module.second = (plain(kit, _load_from_state_dict=noting(log)) for _ in range(2))
    state = module.state_dict()
    state._metadata = {"": {"version": 2}, "first": {"version": 7}}
    module.load_state_dict(state)
    equal(
        [(prefix, entry) for _, _, prefix, entry, *_ in log],
        [("first.", {"version": 7}), ("second.", {})],
    )


@clause("load-non-tensors", "load_state_dict")
def load_non_tensors(kit: Kit) -> None:
    """A value that is no tensor or array is a RuntimeError; a state dict that is no mapping is a
    TypeError."""
    module = with_extra_state(kit)
    with kit.raises(RuntimeError):
        module.load_state_dict({"w": [5.0, 6.0]}, strict=False)
    with kit.raises(TypeError):
        module.load_state_dict([1])
    kit.expect(module.w, [1, 2])


@clause("load-own", "_load_from_state_dict")
def load_own(kit: Kit) -> None:
    """_load_from_state_dict loads the module's own tensors, and ignores keys outside the prefix or
    under a child. It lists errors instead of raising them, and keys only if strict."""
    for strict in (True, False):
        module = with_extra_state(kit)
        state = {f"net.{key}": value for key, value in other_state(kit, module).items()}
        del state["net.b"]
        state.update(dict.fromkeys(["net.extra", "net.child.extra", "other"], kit.tensor([1])))
        problems: tuple[list[str], ...] = (["earlier"], [], [])
        same(module._load_from_state_dict(state, "net.", {}, strict, *problems), None)
        equal(
            problems, (["earlier", "net.b"], ["net.extra"], []) if strict else (["earlier"], [], [])
        )
        kit.expect(module.w, [11, 12])
        kit.expect(module.child.v, [5])
    errors: list[str] = []
    module._load_from_state_dict({"w": kit.tensor([1])}, "", {}, False, [], [], errors)
    equal(len(errors), 1)


@clause("load-override", "_load_from_state_dict")
def load_override(kit: Kit) -> None:
    """load_state_dict calls each module's own _load_from_state_dict, parents first, always with
    strict true."""
    log: list[Any] = []
    module = with_extra_state(kit, _load_from_state_dict=noting(log))
    module.inner = kit.module(_load_from_state_dict=noting(log))
    module.load_state_dict({}, strict=False)
    equal(
        [(call[0], call[2], call[4]) for call in log],
        [(module, "", True), (module.inner, "inner.", True)],
    )


@clause("load-pre-hook", "_register_load_state_dict_pre_hook")
def load_pre_hook(kit: Kit) -> None:
    """The hook gets the seven arguments of _load_from_state_dict before the module loads. It may
    edit the working copy of the dict, and an error that it adds fails the load."""
    log: list[Any] = []
    module = with_extra_state(kit)
    module._register_load_state_dict_pre_hook(lambda state, *rest: state.update(w=state.pop("old")))
    module._register_load_state_dict_pre_hook(noting(log))
    state = other_state(kit, module)
    state["old"] = state.pop("w")
    module.load_state_dict(state)
    kit.expect(module.w, [11, 12])
    equal(("old" in state, "w" in state), (True, False))
    equal([call[1:] for call in log], [("", {}, True, [], [], [])])
    module._register_load_state_dict_pre_hook(lambda *arguments: arguments[6].append("refused"))
    with kit.raises(RuntimeError, naming=("refused",)):
        module.load_state_dict(state)


@clause("load-pre-hook-module", "_register_load_state_dict_pre_hook")
def load_pre_hook_module(kit: Kit) -> None:
    """With with_module the hook gets the module first, and does not keep it alive."""
    seen: list[Any] = []
    module = kit.module()
    address = id(module)
    module._register_load_state_dict_pre_hook(
        lambda owner, *rest: seen.append((id(owner) == address, len(rest), rest[2])), True
    )
    module.load_state_dict(module.state_dict())
    equal(seen, [(True, 7, module.state_dict()._metadata[""])])
    # Made without the kit, which would hold on to it.
    module = kit.cls(**kit.typical_arguments())
    module._register_load_state_dict_pre_hook(noting([]), with_module=True)
    alive = weakref.ref(module)
    gc.disable()
    try:
        del module
        holds(alive() is None, "the module is freed with its last reference")
    finally:
        gc.enable()
