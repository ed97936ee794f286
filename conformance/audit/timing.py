"""Timing each distinct call of a network: its leaf modules, and the kernels outside them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from conformance.audit.calls import Call, Listener, described
from conformance.audit.instances import Instance
from conformance.audit.kernel_call import KernelCall, arrays_in
from conformance.audit.leaf_call import LeafCall
from conformance.harness.kernel_calls import OWNERS, kernels_of, wrapping
from conformance.harness.traits import PLAIN
from conformance.model.cells import BACKWARD, FORWARD
from conformance.model.outcome import Outcome, Status
from conformance.numerics.checks import bounded
from conformance.timing import bandwidth
from conformance.timing.contestant import MOST_SAMPLES, clocked, sampled
from conformance.timing.estimates import Estimate, estimate
from conformance.timing.measurement import Measurement
from conformance.timing.products import product_floor
from spec_ref import UnsupportedOperator

Work = Callable[[], Any]

COPIED_BYTES = 2**27


def _products(name: str, given: dict[str, Any], y: Any) -> int:
    """How many a kernel must form, if it is bound by them."""
    if name == "matmul":
        return math.prod(y.shape) * given["x"].shape[1 if given["transpose_x"] else 2]
    if name == "convolution_backward":
        return _products("convolution", given, given["dy"]) * (1 + given["parameter_gradients"])
    if name in ("convolution", "transposed_convolution"):
        positions = y if name == "convolution" else given["x"]
        return math.prod(positions.shape) * math.prod(given["weight"].shape[1:])
    return 0


def _leaf_work(leaf: LeafCall, backward: bool, instance: Instance) -> Work:
    call, leaves = leaf.ready(instance, backward)
    in_place = getattr(instance.modules[leaf.path], "inplace", False) and backward
    flow, seeds = instance.kit.flow, list[Any]()

    def work() -> Any:
        with nullcontext() if leaves else flow.no_grad():
            result = call(in_place)
        if outputs := [y for y in instance.tensors(result) if y.requires_grad and leaves]:
            seeds[:] = seeds or [flow.ones_like(outputs[0])]
            outputs[0].backward(seeds[0])
        return result

    return work


def _kernel_work(call: KernelCall, instance: Instance) -> Work:
    if (kernels := kernels_of(instance.kit.backend)) is None:
        raise UnsupportedOperator("a whole framework has no such kernel to call")
    arguments = call.ready_on(kernels, instance.kit.tensor([0]).device.index)
    return lambda: getattr(kernels, call.name)(*arguments.values())


class Timings:
    def __init__(self, own: Instance, reference: Instance, peer: Instance | None, backward: bool):
        self._own, self._reference, self._peer, self._backward = own, reference, peer, backward
        self._calls: dict[str, tuple[Call, LeafCall | KernelCall]] = {}
        self._counts: Counter[str] = Counter()

    @property
    def count(self) -> int:
        return len(self._calls)

    def add_leaf(self, leaf: LeafCall | None) -> None:
        if leaf is not None:
            layer, name = type(self._own.modules[leaf.path]).__name__, FORWARD
            name += f" and {BACKWARD}" * self._backward
            # A repr may leave out some of the settings.
            attributes = vars(self._own.modules[leaf.path]).items()
            settings = {n: v for n, v in attributes if isinstance(v, (*PLAIN, tuple, list))}
            call = Call(leaf.path, layer, name, leaf.text(self._own))
            self._add(call.text + described(settings | leaf.state), call, leaf)

    def add_kernel(self, call: Call, own: KernelCall) -> None:
        self._add(call.text, replace(call, program=None), own)

    def _add(self, key: str, call: Call, own: LeafCall | KernelCall) -> None:
        self._calls.setdefault(key, (call, own))
        self._counts[key] += 1

    def _work(self, own: LeafCall | KernelCall, instance: Instance) -> Work:
        if isinstance(own, KernelCall):
            return _kernel_work(own, instance)
        return _leaf_work(own, self._backward, instance)

    def _time(self, own: LeafCall | KernelCall, instance: Instance) -> tuple[float, list[float]]:
        with instance.file.running():
            return sampled(self._work(own, instance), instance.kit.synchronize)

    @cached_property
    def _seconds_a_byte(self) -> Estimate:
        kit = self._own.kit
        with bandwidth.copy_timer(kit, COPIED_BYTES, kit.backend.uses_host_memory()) as timer:
            return estimate([timer(1) / COPIED_BYTES for _ in range(MOST_SAMPLES)])

    @cached_property
    def _seconds_a_product(self) -> Estimate:
        return product_floor(self._own.kit, "float32")

    def _survey(self, own: LeafCall | KernelCall) -> tuple[float, int, int]:
        """From one call on the reference: its time, its compulsory bytes and its products."""
        products, kernels = [0], kernels_of(self._reference.kit.backend)
        assert kernels is not None

        def counted(name: str, method: Any, *arguments: Any) -> Any:
            y = method(*arguments)
            given = dict(zip(OWNERS[name][1].parameters, arguments, strict=True))
            products[0] += _products(name, given, y)
            return y

        work, results = self._work(own, self._reference), list[Any]()
        with (
            self._reference.file.running(),
            wrapping(kernels, OWNERS, lambda name, method: partial(counted, name, method)),
        ):
            seconds = clocked(lambda: results.append(work()), kernels.synchronize)
        if isinstance(own, KernelCall):
            arrays = [*arrays_in(own.arguments | own.outputs(results[0])).values()]
            return seconds, sum(array.nbytes for array in arrays), products[0]
        outputs = self._reference.on_host(self._reference.tensors(results))
        moved = sum(array.nbytes for array in (*own.arrays, *own.state.values(), *outputs))
        return seconds, moved * (1 + self._backward), products[0]

    def _measured(self, own: LeafCall | KernelCall) -> Measurement:
        first, samples = self._time(own, self._own)
        seconds = estimate(samples)
        reference, moved, products = self._survey(own)
        limits = [self._seconds_a_byte.times(moved)]
        if products:
            limits.append(self._seconds_a_product.times(products))
        peer_speedup, peer_note = None, ""
        if self._peer is not None:
            try:
                peer_speedup = estimate(self._time(own, self._peer)[1]).over(seconds)
            except Exception as error:  # A peer's failure is not the backend's.
                peer_note = bounded(str(error).partition("\n")[0], 300)
        return Measurement(
            compulsory_bytes=moved,
            rounds=len(samples),
            first_call=first,
            seconds=seconds,
            speedup=estimate([reference]).over(seconds),
            share=max(limits).over(seconds) if moved else None,
            peer=self._peer.kit.backend.name if self._peer else "",
            peer_speedup=peer_speedup,
            peer_note=peer_note,
        )

    def measured(self, listener: Listener, spoilt: set[str]) -> Iterator[tuple[Call, Outcome]]:
        """Modules at the paths in `spoilt` are passed over."""
        for key, (call, own) in self._calls.items():
            if call.path in spoilt and isinstance(own, LeafCall):
                continue
            try:
                with listener.during(call):
                    found = self._measured(own).as_json() | {"calls": self._counts[key]}
                yield call, Outcome(Status.PASSED, measurement=found)
            except Exception as error:
                yield call, Outcome(Status.NOT_RUN, bounded(f"not measured: {error}"))
