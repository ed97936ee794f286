"""Module: calling, forward hooks, and the handles of all hooks."""

from __future__ import annotations

from typing import Any

from conformance.clauses.module_trees import clause, noting
from conformance.harness.kit import Kit
from conformance.numerics.checks import equal, holds, same_items


def echoing(kit: Kit) -> Any:
    return kit.module(forward=lambda self, *args, **kwargs: (args, kwargs))


@clause("call", "__call__")
def call(kit: Kit) -> None:
    """Calling a module gives what forward gives for the same positional and keyword arguments.
    Module's own forward is a NotImplementedError."""
    inputs = kit.typical_inputs()
    equal(kit.read(kit.run(kit.module(), *inputs)), kit.read(kit.module().forward(*inputs)))
    equal(echoing(kit)(1, 2, key=3), ((1, 2), {"key": 3}))
    with kit.raises(NotImplementedError):
        kit.nn.Module()()


@clause("call-order", "__call__")
def call_order(kit: Kit) -> None:
    """A call runs the pre-hooks, forward and the forward hooks, each in registration order, and an
    exception skips the rest. Calling forward itself runs no hook."""
    log: list[str] = []
    module = kit.module(forward=noting(log, "forward"))
    for number in "12":
        module.register_forward_hook(noting(log, "after " + number))
        module.register_forward_pre_hook(noting(log, "before " + number))
    module()
    module.forward()
    equal(log, ["before 1", "before 2", "forward", "after 1", "after 2", "forward"])
    log.clear()
    module.register_forward_pre_hook(lambda module, args: 1 / 0)
    with kit.raises(ZeroDivisionError):
        module()
    equal(log, ["before 1", "before 2"])


@clause("pre-hook", "register_forward_pre_hook")
def pre_hook(kit: Kit) -> None:
    """A pre-hook gets the module and a tuple of the positional arguments. Any answer but None
    replaces them for later hooks and forward; one that is not a tuple is the only argument."""
    log: list[Any] = []
    module, inputs = kit.module(), kit.typical_inputs()
    module.register_forward_pre_hook(noting(log))
    kit.run(module, *inputs)
    equal([(owner, type(args)) for owner, args in log], [(module, tuple)])
    same_items(log[0][1], inputs)

    for answer, due in [(None, (1, 2)), ((5, 6), (5, 6)), ((), ()), (0, (0,)), ([5], ([5],))]:
        module = echoing(kit)
        module.register_forward_pre_hook(noting(log, answer=answer))
        module.register_forward_pre_hook(noting(log))
        equal(module(1, 2, key=3), (due, {"key": 3}))
        equal(log[-2:], [(module, (1, 2)), (module, due)])


@clause("forward-hook", "register_forward_hook")
def forward_hook(kit: Kit) -> None:
    """A forward hook gets the module, the arguments as the pre-hooks left them, and the output.
    Any answer but None replaces the output for later hooks and the caller."""
    log: list[Any] = []
    module, inputs = kit.module(), kit.typical_inputs()
    module.register_forward_hook(noting(log))
    output = kit.run(module, *inputs)
    equal(len(log), 1)
    same_items([log[0][0], *log[0][1], log[0][2]], [module, *inputs, output])

    module = kit.module(forward=lambda self, x, key: x + key)
    module.register_forward_pre_hook(lambda module, args: 10)
    for answer in (None, 0, None):
        module.register_forward_hook(noting(log, answer=answer))
    equal(module(1, key=3), 0)
    equal(log[1:], [(module, (10,), 13), (module, (10,), 13), (module, (10,), 0)])


@clause("hooks-of-phase", "register_forward_pre_hook", "register_forward_hook")
def hooks_of_phase(kit: Kit) -> None:
    """Each phase of a call runs the hooks that were there when it began."""
    log: list[str] = []
    module = echoing(kit)
    register = getattr(module, kit.member)

    def once(*arguments: Any) -> None:
        log.append("once")
        handle.remove()
        register(noting(log, "late"))

    handle = register(once)
    module()
    module()
    equal(log, ["once", "late"])


def trigger(kit: Kit, module: Any) -> None:
    """Do all that could run a hook."""
    module(kit.tensor([1]).requires_grad_() * 1).sum().backward()
    module.load_state_dict(module.state_dict())


@clause(
    "handle",
    *("register_forward_pre_hook", "register_forward_hook", "register_backward_hook"),
    *("register_full_backward_hook", "register_state_dict_pre_hook", "_register_state_dict_hook"),
    "_register_load_state_dict_pre_hook",
)
def handles(kit: Kit) -> None:
    """Registering a hook gives a RemovableHandle, whose id grows across all modules. It removes
    its own hook alone, on remove(), which may be repeated, or at the end of a with block."""
    log: list[str] = []
    module = kit.module(forward=lambda self, x: x * 2)
    register = getattr(module, kit.member)
    first, second = register(noting(log, "first")), register(noting(log, "second"))
    holds(isinstance(first, kit.flow.utils.hooks.RemovableHandle), f"a handle, not {first!r}")
    holds(first.id < second.id < getattr(kit.module(), kit.member)(noting(log)).id, "growing ids")
    # Ids depend on what ran earlier, and an expected value is part of the corpus's hash.
    equal([id - first.id for id in first.hooks_dict_ref()], [0, second.id - first.id])
    first.remove()
    first.remove()
    with register(noting(log, "third")):
        trigger(kit, module)
    trigger(kit, module)
    equal(log, ["second", "third", "second"])


@clause("hook-from-forward", "register_forward_hook")
def hook_from_forward(kit: Kit) -> None:
    """A forward hook that forward itself registers runs in that call, even if it is the first."""

    def forward(self: Any) -> str:
        self.register_forward_hook(noting([], answer="hooked"))
        return "plain"

    equal(kit.module(forward=forward)(), "hooked")
