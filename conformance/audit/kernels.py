"""The audit of a backend that supplies kernels. The oracle stands in for each that it lacks."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

from conformance.audit import kernel_call
from conformance.audit.calls import BETWEEN, Call, Listener, described
from conformance.audit.instances import Instance
from conformance.audit.kernel_call import PLUMBING, Arguments, KernelCall, arrays_in
from conformance.audit.leaf_call import LeafCall, is_leaf
from conformance.audit.timing import Timings
from conformance.harness.kernel_calls import OWNERS, KernelCalls, has_own, kernels_of, wrapping
from conformance.model.cells import BACKWARD, FORWARD, Cell
from conformance.model.outcome import Outcome, Status
from conformance.numerics.checks import NotMeasured, bounded
from spec_ref import UnsupportedOperator
from spec_ref.core.autograd import Node
from spec_ref.kernels.host import OracleKernels

ORACLE = OracleKernels()


class _Saved(NamedTuple):
    call: KernelCall
    own: list[Any]
    """What the backend saved, if it made the call."""


class KernelAudit:
    def __init__(self, instance: Instance, listener: Listener, timings: Timings | None) -> None:
        self._instance, self._listener, self._timings = instance, listener, timings
        self._backend, kernels = instance.kit.backend, kernels_of(instance.kit.backend)
        assert kernels is not None
        self._kernels, self._naming = kernels, KernelCalls()
        is_reference = (self._backend.name, self._backend.device) == ("reference", "cpu")
        self._own = {n for n in (*OWNERS, *PLUMBING) if is_reference or has_own(kernels, n)}
        self._places = [(BETWEEN, BACKWARD)]
        self._is_busy = False
        self.by_default: Counter[str] = Counter()
        """How often each part of the plumbing went through the host."""

    @contextmanager
    def watching(self) -> Iterator[None]:
        make_node = Node.__init__

        def placed_node(node: Node, name: str, rule: Any, *rest: Any, **named: Any) -> None:
            make_node(
                node, name, partial(self._at, self._places[-1][0], BACKWARD, rule), *rest, **named
            )

        with (
            self._instance.intercepting(self._forward),
            mock.patch.object(Node, "__init__", placed_node),
            wrapping(self._kernels, [*OWNERS, *PLUMBING], self._watched),
        ):
            yield

    def _at(self, path: str, direction: str, work: Callable[..., Any], *given: Any) -> Any:
        self._places.append((path, direction))
        try:
            return work(*given)
        finally:
            self._places.pop()

    def _forward(self, path: str, forward: Any, arguments: Any, named: Any) -> Any:
        if self._timings and is_leaf(self._instance.modules[path]):
            with self._unwatched():
                self._timings.add_leaf(LeafCall.of(self._instance, path, arguments, named))
        return self._at(path, FORWARD, lambda: forward(*arguments, **named))

    @contextmanager
    def _unwatched(self) -> Iterator[None]:
        self._is_busy = True
        try:
            yield
        finally:
            self._is_busy = False

    def _watched(self, name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def watched(*arguments: Any, **named: Any) -> Any:
            if self._is_busy:  # A kernel's own calls of other kernels.
                return method(*arguments, **named)
            with self._unwatched():
                if name in PLUMBING and name not in self._own:
                    self.by_default.update([name] * (name != "copy_into"))
                    return method(*arguments, **named)
                # Without the optional keywords, the input survives and every result can be judged.
                named = {n: v for n, v in named.items() if n in kernel_call.parameters(name)}
                given = dict(zip(kernel_call.parameters(name), arguments, strict=False), **named)
                return self._audited(name, method, given)

        return watched

    def _audited(self, name: str, method: Callable[..., Any], given: Arguments) -> Any:
        host = kernel_call.with_arrays(given, partial(kernel_call.downloaded, self._kernels))
        saved = given.get("saved")
        own = KernelCall(name, host | {"saved": None} if saved else host, saved and saved.call)
        call = self._described(own, given)
        results: Any = None
        is_made = False
        try:
            self._require_support(own, call.cells[0], saved)
            given = given | {"saved": saved.own[0]} if saved else given
            with self._listener.during(call):
                results = method(*given.values())
                self._backend.synchronize()
            status = Status.PASSED if name in self._own else Status.INHERITED
            outcome, is_made = Outcome(status, "", own.judge(self._kernels, given, results)), True
        except UnsupportedOperator as error:
            outcome = Outcome(Status.UNSUPPORTED, bounded(str(error)))
        except NotMeasured as error:
            outcome = Outcome(Status.NOT_RUN, str(error))
        except MemoryError:
            raise
        except Exception as error:
            outcome = call.failed_with(error)
        self._listener.note(call, outcome)
        module = self._instance.modules.get(call.path)
        is_loose = name in OWNERS and (module is None or not is_leaf(module))
        if self._timings and is_loose and outcome.status is Status.PASSED:
            self._timings.add_kernel(call, own)
        if not is_made:
            results = self._by_the_oracle(own, given)
        return (results[0], _Saved(own, [results[1]] * is_made)) if own.saves else results

    def _described(self, own: KernelCall, given: Arguments) -> Call:
        path, direction = self._places[-1]
        module = self._instance.modules.get(path)
        layer = "" if module is None else type(module).__name__
        text = f"{own.name}({described(own.arguments)})"
        if own.name in PLUMBING:
            cell = Cell(own.name, "any", FORWARD, next(iter(arrays_in(given).values())).dtype.name)
        else:
            cell = self._naming.cell(*OWNERS[own.name], tuple(given.values()))
        return Call(path, layer, own.name, text, direction, [cell], own.as_program())

    def _require_support(self, own: KernelCall, cell: Cell, saved: _Saved | None) -> None:
        if saved and not saved.own:
            if own.name not in self._own:
                raise UnsupportedOperator(f"it has no {own.name} kernel")
            raise NotMeasured(f"its call of {saved.call.name} did not pass, so nothing was saved")
        is_declared = own.name in PLUMBING or self._backend.supports(cell.operator, cell.dtype)
        if own.name in self._own and not is_declared:
            raise UnsupportedOperator(f"it does not declare {cell.dtype} for {cell.operator}")

    def _by_the_oracle(self, own: KernelCall, given: Arguments) -> Any:
        """So the run goes on, and one fault does not hide the next."""
        kernels, arrays, on_host = self._kernels, arrays_in(given), own.ready_on(ORACLE)
        results = getattr(ORACLE, own.name)(*on_host.values())
        index = kernels.device_index(next(iter(arrays.values())))
        upload = partial(kernel_call.uploaded, kernels, index)
        for name in OWNERS[own.name][0].state if own.name in OWNERS else ():
            if name in arrays:
                kernels.copy_into(arrays[name], upload(arrays_in(on_host)[name]))

        def moved(result: Any) -> Any:
            if isinstance(result, tuple):
                return tuple(map(moved, result))
            return None if result is None else upload(result)

        return (moved(results[0]), None) if own.saves else moved(results)
