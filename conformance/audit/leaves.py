"""The audit of a whole framework, whose kernels cannot be seen: each leaf module's call is judged.

The same file, built on the bounds device, has the module that gives what the call is due.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

import spec_ref
from conformance.audit.calls import Call, Listener, judged
from conformance.audit.instances import Instance, flattened, mapped
from conformance.audit.leaf_call import LeafCall, is_leaf
from conformance.audit.timing import Timings
from conformance.expected.dropout import check_dropout, scaled
from conformance.harness import bounds_device
from conformance.harness.kernel_calls import KernelCalls
from conformance.harness.recurrences import stepwise
from conformance.model.cells import BACKWARD, FORWARD, Cell
from conformance.model.outcome import Outcome, Status
from conformance.numerics.bounded import Bounded
from conformance.numerics.checks import NotMeasured, bounded, equal
from spec_ref import nn
from spec_ref.core.devices import kernels_for

# How OneFlow and PyTorch say that a device or a dtype has no kernel.
REFUSALS = ("Cannot find the kernel", "not implemented for")
DROPOUTS = {nn.Dropout: 0, nn.Dropout1d: 1, nn.Dropout2d: 2, nn.Dropout3d: 3}
"""With the number of last axes along which elements are dropped together."""
RECURRENCES = (nn.RNN, nn.LSTM, nn.GRU)
Seeds = Sequence[np.ndarray | None]


def _is_tight(due: Bounded) -> bool:
    return bool(np.max(due.error, initial=0) <= 0.05 * np.max(np.abs(due.value), initial=0))


def _numbered(outputs: Sequence[Any]) -> dict[str, Any]:
    return {f"y{place or ''}": output for place, output in enumerate(outputs)}


def made(leaf: LeafCall, instance: Instance, seeds: Seeds | None = None) -> tuple[Any, Any]:
    """Its result; and its outputs and buffers, or with `seeds` its gradients, by name."""
    call, leaves = leaf.ready(instance, backward=seeds is not None)
    with instance.file.running():
        result = call()
    if seeds is None:
        return result, _results(instance, leaf.path, result)
    for y, dy in zip(instance.tensors(result), seeds, strict=False):
        if dy is not None and y.requires_grad:
            y.backward(instance.uploaded(dy), retain_graph=True)
    return result, {name: t.grad for name, t in leaves.items() if t.grad is not None}


def _results(instance: Instance, path: str, result: Any) -> dict[str, Any]:
    return _numbered(instance.tensors(result)) | dict(instance.modules[path].named_buffers())


class Due:
    """What the specification says of one call."""

    def __init__(self, leaf: LeafCall, twin: Instance, seeds: Seeds | None = None) -> None:
        self._leaf, self._seeds, self._module = leaf, seeds, twin.modules.get(leaf.path)
        self._why_not, self.result = "", None
        calls, state = KernelCalls(), spec_ref.get_rng_state().numpy()
        try:
            if self._module is None:
                raise LookupError("it has no module at this path")
            with calls.watching(kernels_for(bounds_device.DEVICE)):
                self.result, tensors = made(leaf, twin, seeds)
            self._bounds = {name: bounds_device.due(tensor) for name, tensor in tensors.items()}
        except MemoryError:
            raise
        except Exception as error:
            self._why_not = f"the reference cannot judge this call: {error}"
        if not np.array_equal(state, spec_ref.get_rng_state().numpy()):
            self._why_not = "it draws random numbers"
        is_backward = seeds is not None and any(c.direction == BACKWARD for c in calls.cells)
        self.cells: list[Cell] = [
            c for c in calls.cells if not is_backward or c.direction == BACKWARD
        ]

    def judge(self, instance: Instance, got: dict[str, Any], y: np.ndarray) -> float:
        """`y` is the first output there. NotMeasured says why it cannot be judged."""
        if type(self._module) in DROPOUTS and self._leaf.training:
            return self._judge_dropout(got, y, self._module)
        if self._why_not:
            raise NotMeasured(self._why_not)
        if type(self._module) in RECURRENCES:
            return self._judge_recurrence(instance, got)
        if self._seeds is None:  # Frameworks differ in the counters that they keep.
            outputs = [
                [name for name in own if name not in self._leaf.state]
                for own in (got, self._bounds)
            ]
            equal(*outputs)
            return judged(got, {name: due for name, due in self._bounds.items() if name in got})
        return judged(got, self._bounds)

    def _judge_recurrence(self, instance: Instance, got: dict[str, Any]) -> float:
        """The bounds of a whole call grow with each step, until they would let anything pass."""
        if self._seeds is not None:
            used = judged(got, self._bounds)
            if not all(map(_is_tight, self._bounds.values())):
                raise NotMeasured("it has too many steps for its gradients to be judged closely")
            return used
        given = dict(zip(("input", "hx"), self._leaf.arguments, strict=False)) | self._leaf.named
        state = [part for part in flattened(given.get("hx")) if part is not None]
        module = instance.modules[self._leaf.path]
        found = stepwise(instance.kit, module, given["input"], state, got["y"])
        equal(len(got), 2 + (module.mode == "LSTM"))
        named = dict(zip(("y", "h_n", "c_n"), got.values(), strict=False))
        named |= {name: own for name, (own, _) in found.items() if own is not None}
        return judged(named, {name: due for name, (_, due) in found.items()})

    def _judge_dropout(self, got: dict[str, Any], y: np.ndarray, module: Any) -> float:
        x, p = self._leaf.arrays[0], float(module.p)
        kept = check_dropout(x, p, y, spatial_axes=DROPOUTS[type(module)])
        if self._seeds is None:
            return 0.0
        # Where the input is 0, the output does not show whether it was kept.
        dy, kept = np.asarray(self._seeds[0]), np.where(x == 0, got.get("dx", y) != 0, kept)
        return judged(got, {"dx": Bounded.of(scaled(dy, p, kept), dy.dtype)})


def _outcome(call: Call, error: Exception) -> Outcome:
    if isinstance(error, MemoryError):
        raise error
    if isinstance(error, NotMeasured):
        return Outcome(Status.NOT_RUN, bounded(str(error)))
    if isinstance(error, NotImplementedError) or any(text in str(error) for text in REFUSALS):
        return Outcome(Status.UNSUPPORTED, bounded(str(error)))
    return call.failed_with(error)


class LeafAudit:
    def __init__(
        self, instance: Instance, twin: Instance, listener: Listener, timings: Timings | None
    ) -> None:
        self._instance, self._twin, self._listener = instance, twin, listener
        self._timings = timings
        self._probed: list[tuple[LeafCall, Call, list[Any]]] = []

    @contextmanager
    def watching(self) -> Iterator[None]:
        """If the block makes a backward pass, each module's part of it is then made again alone."""
        with self._instance.intercepting(self._forward):
            yield
        while self._probed:
            leaf, call, probes = self._probed.pop()
            seeds = self._instance.on_host([None if p is None else p.grad for p in probes])
            if any(seed is not None for seed in seeds):
                self._backward(leaf, call, seeds)

    def _forward(self, path: str, forward: Any, arguments: Any, named: Any) -> Any:
        instance, module = self._instance, self._instance.modules[path]
        if not is_leaf(module):
            return forward(*arguments, **named)
        if (leaf := LeafCall.of(instance, path, arguments, named)) is None:
            call = Call(path, type(module).__name__, FORWARD, repr(module))
            self._listener.note(call, Outcome(Status.NOT_RUN, "its inputs are not plain tensors"))
            return forward(*arguments, **named)
        due, text = Due(leaf, self._twin), leaf.text(instance)
        program = leaf.as_program(instance)
        call = Call(path, type(module).__name__, FORWARD, text, FORWARD, due.cells, program)
        result = None
        try:
            with self._listener.during(call):
                result = forward(*arguments, **named)
                instance.kit.synchronize()
            got = instance.on_host(_results(instance, path, result))
            outcome = Outcome(Status.PASSED, "", due.judge(instance, got, got.get("y")))
        except Exception as error:
            outcome = _outcome(call, error)
            if result is None and due.result is None:
                raise
        self._listener.note(call, outcome)
        if result is None:
            return mapped(instance.uploaded(self._twin.on_host(due.result)), self._standing_in)
        if self._timings and outcome.status is Status.PASSED:
            self._timings.add_leaf(leaf)
        return self._with_probes(leaf, call, result)

    def _standing_in(self, y: Any) -> Any:
        """The run goes on from the reference's result, at which a backward pass then ends."""
        is_float = self._instance.is_tensor(y) and y.is_floating_point()
        is_recorded = is_float and self._instance.kit.flow.is_grad_enabled()
        return y.requires_grad_().clone() if is_recorded else y

    def _with_probes(self, leaf: LeafCall, call: Call, result: Any) -> Any:
        """Zeros are added to each output, since in any framework their gradient is the output's."""
        instance, probes = self._instance, list[Any]()

        def probed(y: Any) -> Any:
            if not instance.is_tensor(y):
                return y
            probes.append(
                instance.kit.flow.zeros_like(y).requires_grad_() if y.requires_grad else None
            )
            return y if probes[-1] is None else y + probes[-1]

        if not any(y.requires_grad for y in instance.tensors(result)):
            return result
        self._probed.append((leaf, call, probes))
        return mapped(result, probed)

    def _backward(self, leaf: LeafCall, call: Call, seeds: Seeds) -> None:
        instance, due = self._instance, Due(leaf, self._twin, seeds)
        program = leaf.as_program(instance, seeds)
        call = replace(call, name=BACKWARD, direction=BACKWARD, cells=due.cells, program=program)
        try:
            with self._listener.during(call):
                result, got = instance.on_host(made(leaf, instance, seeds))
            outcome = Outcome(Status.PASSED, "", due.judge(instance, got, result))
        except Exception as error:
            outcome = _outcome(call, error)
        self._listener.note(call, outcome)
