"""Calls on tensors of over 2^31 elements, made on the device and checked at their ends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

import spec_ref
from conformance.harness import runs
from conformance.harness.kit import Kit
from conformance.numerics.checks import NotMeasured

ELEMENTS = 2**31
ENDS = (slice(1), slice(-1, None))
STATEMENT = (
    "A tensor may have over 2^31 elements. The first and the last sample of such a batch, and "
    "their gradients, are right."
)


def check(kit: Kit, call: str) -> None:
    if kit.backend.emulated or (kit.flow is spec_ref and kit.device.partition(":")[0] == "cpu"):
        raise NotMeasured("it is too large for the reference or an emulator")
    try:
        check_beyond(kit, call, ELEMENTS)
    except MemoryError as error:
        raise NotMeasured(f"the device has too little memory: {error}") from None


def check_beyond(kit: Kit, call: str, elements: int, ends: Sequence[slice] = ENDS) -> None:
    """The batch is zeros but for its last sample, where an index that has wrapped would not look.

    So a batch of two samples, the first of them zeros, has the same results at its ends.
    """
    space = kit.subject.space
    assert space is not None
    change = dict(space.huge[call])
    sample = space.build(space.usual(change.pop("variant", "")) | change | {"batch": 2}, kit.noise)
    inputs = [sample.inputs[name] for name in kit.subject.inputs]
    inputs[0][0] = 0
    reference, module = runs.Reference(kit, sample.options), runs.construct(kit, sample.options)
    for name, values in sample.state.items():
        kit.assign(getattr(module, name), values)
    due = reference.call(sample.state, inputs, training=True)
    names = [name for name in due if name not in reference.state_names]
    samples = elements // max(inputs[0][0].size, due[names[0]].size // 2) + 2

    def ending_in(pair: np.ndarray) -> Any:
        two = kit.tensor(pair)
        if len(pair) != 2:  # It serves the whole batch.
            return two
        whole = kit.flow.zeros(samples, *pair.shape[1:], dtype=two.dtype, device=kit.device)
        whole[:1].copy_(two[:1])
        whole[-1:].copy_(two[1:])
        return kit.named(whole, f"{pair.dtype}{[samples, *pair.shape[1:]]}")

    def expect_ends(name: str, tensor: Any, bounds: Any) -> None:
        for end in ends:
            runs.expect(kit, name, tensor.detach()[end], bounds[end])

    x, *others = map(ending_in, inputs)
    kit.last_call = f"{kit.text(module)}({', '.join(map(kit.text, (x, *others)))})"
    results = module(x.requires_grad_(kit.subject.has_gradient), *others)
    kit.synchronize()
    for name, result in zip(names, results if len(names) > 1 else [results], strict=True):
        expect_ends(name, result, due[name])
    if kit.subject.has_gradient:
        dy = kit.normal(due["y"].shape)
        results.backward(ending_in(dy))
        kit.synchronize()
        expect_ends("dx", x.grad, reference.gradients(dy)["dx"])
