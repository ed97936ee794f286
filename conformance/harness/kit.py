"""All that a check may use: one backend's namespace and device, for one case."""

from __future__ import annotations

import copy
import os
import tempfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from operator import attrgetter
from pathlib import Path
from typing import Any, Protocol

import numpy as np

import spec_ref
from conformance.harness import traits
from conformance.model.cells import BACKWARD, FORWARD
from conformance.model.clause import Case
from conformance.model.spaces import Noise
from conformance.numerics import layouts
from conformance.numerics.checks import Mismatch, NotMeasured, listener, shown
from conformance.numerics.tolerances import Expected, compare
from spec_ref import Backend, UnsupportedOperator
from spec_ref.kernels.floats import BFLOAT16

CASTS = {"float16": "half", "float64": "double"}


class _EndOfForward(Exception):
    pass


class Timer(Protocol):
    """What the timing process hands to a timed case."""

    def measure(self, kit: Kit, kind: Any, large: bool, **arguments: Any) -> None: ...


class Kit:
    def __init__(
        self, backend: Backend, case: Case, scratch: Path, bench: Timer | None = None
    ) -> None:
        self.backend, self.case = backend, case
        self.flow: Any = backend.flow
        self.synchronize = backend.synchronize
        self.device = backend.device
        self.record_device = backend.device if backend.reads_records else "cpu"
        self.class_name, self.member, self.dtype = case.class_name, case.member, case.dtype
        self.subject = case.subject
        self.last_call = ""
        self.allowance_used = 0.0
        self.is_exact = True
        self._has_gradients = True
        self.inputs: list[np.ndarray] = []
        """The values of each tensor that it has made, unless the case is timed."""
        self.folders: list[Path] = []
        self.error: BaseException | None = None
        self.calls: list[traits.Traits] = []
        """Each call of its layer on a tensor, and each backward pass from one."""
        self.measurement: dict[str, Any] | None = None
        self._scratch, self._bench = scratch, bench
        self._texts: dict[int, tuple[object, str]] = {}
        self._traits: dict[int, traits.Traits] = {}
        """Of the inputs and outputs that `_unchanging` keeps alive."""
        self._unchanging: list[tuple[str, Any, np.ndarray]] = []

    @cached_property
    def random(self) -> np.random.RandomState:
        """NumPy keeps this generator's stream the same in every release."""
        return np.random.RandomState(zlib.crc32(self.case.id.encode()))

    @property
    def nn(self) -> Any:
        return self.flow.nn

    @property
    def cls(self) -> Any:
        return attrgetter(self.subject.path)(self.flow)

    def on(self, backend: Backend, kind: type[Kit] | None = None) -> Kit:
        """The same case on another backend."""
        return (kind or Kit)(backend, self.case, self._scratch)

    def unsupported_reason(self) -> str:
        backend = self.backend
        for pattern, reason in backend.unsupported.items():
            if self.case.matches(pattern):
                return reason
        for operator, dtype in sorted(self.case.optional_dtypes, reverse=True):
            if operator and not backend.supports(operator, dtype):
                return f"{backend.name} does not declare {dtype} for {operator}"
            is_declared = any(dtype in dtypes for dtypes in backend.dtypes.values())
            if not (is_declared or self._stores(dtype)):
                return f"{backend.name} does not declare {dtype}, and cannot store it"
        for kernel in self.case.channels_last_kernels:
            self.uploaded(np.zeros(1, np.float32))  # Loads the device, which may declare it.
            if not backend.takes_channels_last(kernel):
                return f"{backend.name} does not declare channels-last for {kernel}"
        return ""

    def _stores(self, dtype: str) -> bool:
        """A device may refuse it in any way, or put float32 in its place."""
        third = np.array([1 / 3], dtype)
        try:
            tensor = self.uploaded(third)
            back = self.host(tensor.float().to(getattr(self.flow, dtype)))
            self.synchronize()
            return back.dtype == third.dtype and np.array_equal(self.host(tensor), third)
        except Exception:
            return False

    def require_bench(self) -> Timer:
        if self._bench is None:
            raise NotMeasured("this is not the timing process")
        return self._bench

    def folder(self) -> Path:
        """A new empty folder. It outlives the case, since a reader may still be reading ahead."""
        self.folders.append(Path(tempfile.mkdtemp(dir=self._scratch)))
        return self.folders[-1]

    # Values

    @property
    def noise(self) -> Noise:
        return Noise(self.random, self.dtype)

    def array(self, values: Any) -> np.ndarray:
        """`values` in the case's dtype, without the subnormals that a device may flush."""
        return self.noise.array(values)

    def normal(self, shape: Any, mean: Any = 0.0, spread: Any = 1.0) -> np.ndarray:
        return self.array(self.random.standard_normal(shape) * spread + mean)

    def tensor(self, values: Any, dtype: str | None = None, device: str | None = None) -> Any:
        """A tensor on the device. An array keeps its dtype; anything else takes the case's."""
        host = np.array(values, dtype or getattr(values, "dtype", self.dtype), order="C")
        if not self.case.is_timed:
            self.inputs.append(host)
        return self.uploaded(host, device)

    def uploaded(self, host: np.ndarray, device: str | None = None) -> Any:
        dtype = getattr(self.flow, host.dtype.name)
        # Frameworks do not know the NumPy type of bfloat16, so it goes both ways as float32.
        if host.dtype == BFLOAT16 and self.flow is not spec_ref:
            host = host.astype(np.float32)
        return self.flow.tensor(host, dtype=dtype, device=device or self.device)

    def input(
        self, values: Any, layout: str = "dense", *, gradient: bool = False, device: str = ""
    ) -> Any:
        """A tensor in one of the layouts. The case fails if its memory is ever changed."""
        host = values if isinstance(values, np.ndarray) else self.array(values)
        memory, view = layouts.embedded(host, layout)
        base = self.tensor(memory, device=device)
        self._unchanging.append(("an input must not be changed", base, memory.copy()))
        tensor = view(base).requires_grad_() if gradient and self._has_gradients else view(base)
        self._traits[id(tensor)] = {"input": layout}
        content = f"={host.tolist()}" if 0 < host.size <= 8 else ""
        manner = "" if layout == "dense" else f" {layout}"
        return self.named(tensor, f"{host.dtype}{list(host.shape)}{content}{manner}")

    def assign(self, target: Any, values: Any) -> None:
        with self.flow.no_grad():
            target.copy_(self.tensor(values))

    def host(self, tensor: Any) -> np.ndarray:
        if not isinstance(tensor, self.flow.Tensor):
            raise Mismatch(got=shown(tensor), expected="a tensor")
        on_host = tensor.detach().cpu()
        if tensor.dtype == getattr(self.flow, "bfloat16", None):
            return np.array(on_host.float().numpy(), BFLOAT16)
        return np.array(on_host.numpy())

    # Calls

    def named(self, value: Any, text: str) -> Any:
        """Say how a failure message is to show `value`."""
        self._texts[id(value)] = value, text
        return value

    def call_text(self, function: str, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> str:
        texts = [self.text(value) for value in args]
        texts += [f"{name}={self.text(value)}" for name, value in kwargs.items()]
        return f"{function}({', '.join(texts)})"

    def text(self, value: object) -> str:
        return self._texts[id(value)][1] if id(value) in self._texts else shown(value)

    def construct(self, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self.record_device != "cpu" and cls.__name__ == "OFRecordReader":
            kwargs = (
                kwargs
                if kwargs.keys() & {"device", "placement", "sbp"}
                else kwargs | {"device": self.device}
            )
        self.last_call = self.call_text(cls.__name__, args, kwargs)
        return self.named(cls(*args, **kwargs), self.last_call)

    def make(self, *args: Any, **kwargs: Any) -> Any:
        """An instance of the case's class, on the device and in the case's dtype."""
        return self._placed(self.construct(self.cls, *args, **kwargs))

    def module(self, **overrides: Callable[..., Any]) -> Any:
        """A typical instance of the case's class, or of a subclass with these methods."""
        cls = type(self.cls.__name__, (self.cls,), overrides) if overrides else self.cls
        return self._placed(self.construct(cls, **self.typical_arguments()))

    def typical_arguments(self) -> dict[str, Any]:
        arguments = self.subject.arguments
        return arguments(self) if callable(arguments) else copy.deepcopy(dict(arguments))

    def typical_inputs(self) -> tuple[Any, ...]:
        """For an instance from `module`. They have new values each time, and the same shapes."""
        if self.subject.typical_inputs is not None:
            return self.subject.typical_inputs(self)
        if not self.subject.computes or (space := self.subject.space) is None:
            return ()
        sample = space.build(space.usual(next(iter(space.variants))), self.noise)
        return tuple(None if v is None else self.input(v) for v in sample.inputs.values())

    def read(self, output: Any) -> Any:
        """What the case's class has returned, as plain lists."""
        if self.subject.read is not None:
            return self.subject.read(self, output)
        return (
            list(map(self.read, output))
            if isinstance(output, tuple)
            else self.host(output).tolist()
        )

    def _placed(self, module: Any) -> Any:
        if self.device != "cpu":
            module.to(self.device)
        if self.dtype in CASTS:
            getattr(module, CASTS[self.dtype])()
        elif self.dtype == "bfloat16":  # OneFlow's Module has no method for it.
            module.to(self.flow.bfloat16)
        return module

    def run(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Call a module or function. The case fails if a later call changes what it returned."""
        name = getattr(function, "__name__", None) or self.text(function)
        mode = ".eval()" if getattr(function, "training", True) is False else ""
        self.last_call = self.call_text(name + mode, args, kwargs)
        call = self._note_call(function, args, kwargs)
        result = function(*args, **kwargs)
        self.synchronize()
        for output in result if isinstance(result, tuple) else (result,):
            if isinstance(output, self.flow.Tensor) and output.dtype.is_floating_point:
                promise = "an output must keep its values while it is held"
                self._unchanging.append((promise, output, self.host(output)))
                if call:
                    call |= traits.of_result(self.subject, args[0], output)
                    self._traits[id(output)] = call
        return result

    def _note_call(self, function: Any, args: Any, named: dict[str, Any]) -> traits.Traits:
        if not (self.subject.computes and args and isinstance(args[0], self.flow.Tensor)):
            return {}
        call = traits.of_call(self.subject, function, args, named)
        layout = self._traits.get(id(args[0]), {}).get("input", "dense")
        self.calls.append(call | {"input": layout, "direction": FORWARD})
        return self.calls[-1]

    def backward(
        self, output: Any, gradient: np.ndarray, layout: str = "dense", **options: Any
    ) -> None:
        if not self._has_gradients:
            raise _EndOfForward
        seed = self.input(gradient, layout)
        self.last_call += self.call_text(".backward", (seed,), options)
        if id(output) in self._traits:
            self.calls.append(self._traits[id(output)] | {"direction": BACKWARD})
        output.backward(seed, **options)
        self.synchronize()

    @contextmanager
    def without_gradients(self) -> Iterator[None]:
        """No input requires one, and the block ends at its first `backward`."""
        self._has_gradients = False
        with suppress(_EndOfForward):
            yield

    # Expectations

    def on_device(self, tensor: Any, device: str = "") -> None:
        due = self.flow.device(device) if device else self._device_object
        if tensor.device.type != due.type or (tensor.device.index or 0) != (due.index or 0):
            raise Mismatch(got=f"a tensor on {tensor.device}", expected=f"one on {due}")

    @cached_property
    def _device_object(self) -> Any:
        return self.tensor([0]).device

    def expect(self, tensor: Any, expected: Any, dtype: str = "", device: str = "") -> None:
        """The tensor is on the device, in the case's dtype, and has these values.

        `expected` is an `Expected`, or else values that are due exactly.
        """
        got = self.host(tensor)
        self.on_device(tensor, device)
        if tensor.dtype != getattr(self.flow, dtype or self.dtype):
            raise Mismatch(got=f"dtype {tensor.dtype}", expected=f"dtype {dtype or self.dtype}")
        self.expect_values(got, expected)

    def expect_values(self, got: Any, expected: Any) -> None:
        bounded = expected if isinstance(expected, Expected) else Expected(expected)
        listener.get()(bounded)
        self.is_exact &= not np.any(bounded.allowed)
        self.allowance_used = max(self.allowance_used, compare(np.asarray(got), bounded))

    @contextmanager
    def raises(self, *types: type[Exception], naming: tuple[str, ...] = ()) -> Iterator[None]:
        """The block raises one of these types, with each of `naming` in the message."""
        due = " or ".join(kind.__name__ for kind in types)
        due += f" that mentions {' and '.join(map(repr, naming))}" if naming else ""
        listener.get()(types)
        try:
            yield
            self.synchronize()
        except (Mismatch, UnsupportedOperator):
            raise
        except Exception as error:
            if not isinstance(error, types) or not all(text in str(error) for text in naming):
                raise Mismatch(got=shown(error), expected=due) from None
        else:
            raise Mismatch(got="no exception", expected=due)

    def finish(self) -> None:
        """Wait for the device, and check that no input and no earlier output has changed."""
        self.synchronize()
        for promise, tensor, values in self._unchanging:
            try:
                compare(self.host(tensor), Expected(values))
            except Mismatch as mismatch:
                raise Mismatch(mismatch.difference, problem=promise, **mismatch.lines) from None


@contextmanager
def environment(name: str, value: str | None) -> Iterator[None]:
    """Set or, with None, unset an environment variable for a while."""
    before = os.environ.pop(name, None)
    if value is not None:
        os.environ[name] = value
    try:
        yield
    finally:
        os.environ.pop(name, None)
        if before is not None:
            os.environ[name] = before
