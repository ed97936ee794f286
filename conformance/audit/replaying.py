"""The programs that hold one call of a network: that of a kernel, or that of a leaf module."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from conformance.audit.audits import twin_of
from conformance.audit.calls import described
from conformance.audit.instances import Instance
from conformance.audit.kernel_call import KernelCall
from conformance.audit.leaf_call import LeafCall
from conformance.audit.leaves import Due, made
from conformance.harness import bounds_device
from conformance.harness.kernel_calls import OWNERS, kernels_of
from conformance.harness.kit import Kit
from conformance.model.clause import Case, Clause
from spec_ref import UnsupportedOperator
from spec_ref.limits import Limit

CLAUSE = "model.call"
STATEMENT = (
    "Each call that the network makes gives the reference's results on the same inputs, within "
    "the allowed error."
)
RESULT_ELEMENTS = Limit("the size of the result of a replayed kernel", 2**27, "elements")


def is_call(program: Mapping[str, Any]) -> bool:
    return "kernel" in program or "model" in program


def require_replayable(program: Mapping[str, Any]) -> None:
    """A ValueError says why it is not."""
    if "model" in program:
        LeafCall.of_program(program)
        if not Path(program["model"]).is_file():
            raise ValueError(f"it needs the model's file, {program['model']}")
        return
    call = KernelCall.of_program(program)
    call = call.forward or call
    operator, kernel = OWNERS.get(call.name, (None, None))
    if operator is not None and kernel is operator.forward and len(operator.outputs) == 1:
        try:
            RESULT_ELEMENTS.check(math.prod(operator.empty(*call.arguments.values()).shape))
        except MemoryError:
            raise RESULT_ELEMENTS.error() from None


def _replay_kernel(kit: Kit, call: KernelCall) -> None:
    kit.last_call = f"{call.name}({described(call.arguments)})"
    index = kit.tensor([0]).device.index
    if (kernels := kernels_of(kit.backend)) is None:
        raise UnsupportedOperator("a whole framework cannot be given the call of a kernel")
    arguments = call.ready_on(kernels, index)
    results = getattr(kernels, call.name)(*arguments.values())
    kit.synchronize()
    kit.allowance_used = call.judge(kernels, arguments, results)


def _replay_leaf(kit: Kit, program: Mapping[str, Any]) -> None:
    instance = Instance(kit, Path(program["model"]), program["function"])
    leaf, seeds = LeafCall.of_program(program), program["seeds"]
    kit.last_call = f"{leaf.path}: {leaf.text(instance)}{'.backward()' * (seeds is not None)}"
    due = Due(leaf, twin_of(instance), seeds)
    result, got = instance.on_host(made(leaf, instance, seeds))
    kit.allowance_used = due.judge(instance, got, result)


def case_for(program: Mapping[str, Any]) -> Case:
    def check(kit: Kit) -> None:
        with bounds_device.allowing(kit.backend.precisions):
            if "model" in program:
                _replay_leaf(kit, program)
            else:
                _replay_kernel(kit, KernelCall.of_program(program))

    clause = Clause(CLAUSE, STATEMENT, ["flow"], ["model"], check)
    return Case(f"flow.model-{CLAUSE}", clause, "flow", "model", "float32", {})
