"""A program is a class, its options, and steps to take with one instance. This runs and checks one.

Programs are plain data with arrays in it, so that a replay file can hold one whole.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.expected import crop_mirror_normalize, observer, quantization, resample
from conformance.expected.instance_norm import Normalization, running_update
from conformance.harness import part_files
from conformance.harness.kit import Kit
from conformance.harness.part_files import entry, feature, framed
from conformance.model.clause import Case, Clause
from conformance.numerics.checks import equal
from spec_ref.backend import FLOAT_DTYPES
from spec_ref.limits import Limit

Program = dict[str, Any]

STATEMENT = "After any steps, each call gives the reference's results, within the allowed error."
PROGRAM_STEPS = Limit("the number of steps in a replayed program", 100)
PROGRAM_ELEMENTS = Limit("the size of the tensors of a replayed program", 2**23, "elements")


class _Run:
    """Each step of a program names a method. Expected values follow from the state before it."""

    def __init__(self, kit: Kit, options: dict[str, Any]) -> None:
        self.kit, self.options, self.training = kit, options, True
        self.module = self.make()
        self.pending: list[Callable[[], None]] = []

    def make(self) -> Any:
        return self.kit.make(**self.options)

    def state(self) -> dict[str, np.ndarray]:
        return {name: self.kit.host(tensor) for name, tensor in self.module.state_dict().items()}

    def mode(self, training: bool) -> None:
        self.training = training
        self.module.train(training)

    def backward(self) -> None:
        """Of the calls so far that have a gradient, latest first."""
        while self.pending:
            self.pending.pop()()

    def replace(self, by: str) -> None:
        self.backward()
        before, old = self.state(), self.module
        if by == "copy":
            self.module = copy.deepcopy(old)
        else:
            self.module = self.make().train(self.training)
            self.module.load_state_dict(old.state_dict())
        for name, values in self.state().items():
            self.kit.expect_values(values, before[name])

    def assign(self, name: str, values: np.ndarray) -> None:
        self.backward()
        self.kit.assign(getattr(self.module, name), values)

    def call(self, x: np.ndarray, layout: str, **rest: Any) -> None:
        raise NotImplementedError

    def expect_gradients(self, y: Any, dy: np.ndarray, layout: str, due: list[Any]) -> None:
        call = self.kit.last_call

        def check() -> None:
            self.module.zero_grad(set_to_none=True)
            self.kit.last_call = call
            self.kit.backward(y, dy, layout)
            for tensor, expected in due:
                self.kit.expect(tensor.grad, expected)

        self.pending.append(check)


class _Norm(_Run):
    def call(
        self, x: np.ndarray, layout: str, dy: Any = None, dy_layout: str = "", **_: Any
    ) -> None:
        kit, before, tracks = self.kit, self.state(), self.options["track_running_stats"]
        if tracks and self.training:
            self.backward()  # Whether an update spoils an earlier call's graph is left open.
        running = (before["running_mean"], before["running_var"]) if tracks else None
        frozen = None if self.training else running
        due = Normalization(
            x, before.get("weight"), before.get("bias"), self.options["eps"], frozen
        )
        leaf = kit.input(x, layout, gradient=dy is not None)
        y = kit.run(self.module, leaf)
        kit.expect(y, due.y)
        if running is not None:
            mean, variance = frozen or running_update(x, *running, self.options["momentum"])
            kit.expect(self.module.running_mean, mean)
            kit.expect(self.module.running_var, variance)
        if dy is not None:
            pairs = zip((leaf, *self.module.parameters()), due.gradients(dy), strict=False)
            self.expect_gradients(y, dy, dy_layout, list(pairs))


class _Resample(_Run):
    def make(self) -> Any:
        # JSON has no tuples, and a list of factors is refused.
        options = {k: tuple(v) if isinstance(v, list) else v for k, v in self.options.items()}
        return self.kit.make(**options)

    def call(
        self, x: np.ndarray, layout: str, dy: Any = None, dy_layout: str = "", **_: Any
    ) -> None:
        axes = resample.axes_for(x.shape, **self.options)
        leaf = self.kit.input(x, layout, gradient=dy is not None)
        y = self.kit.run(self.module, leaf)
        self.kit.expect(y, resample.forward(x, axes))
        if dy is not None:
            self.expect_gradients(y, dy, dy_layout, [(leaf, resample.backward(dy, axes))])


class _Crop(_Run):
    def make(self) -> Any:
        return self.kit.make(**self.options, output_dtype=getattr(self.kit.flow, self.kit.dtype))

    def call(self, x: np.ndarray, layout: str, mirror: Any = None, **_: Any) -> None:
        kit = self.kit
        y = kit.run(
            self.module, kit.input(x, layout), None if mirror is None else kit.input(mirror)
        )
        kit.expect(y, crop_mirror_normalize.forward(x, mirror, kit.dtype, **self.options))


class _Observer(_Run):
    def call(self, x: np.ndarray, layout: str, step: int = 0, **_: Any) -> None:
        kit, observation = self.kit, observer.observation_for(self.training, **self.options)
        buffers = self.module.moving_max, self.module.moving_min
        state = observer.next_state(
            x, step, kit.host(buffers[0]), kit.host(buffers[1]), observation
        )
        results = kit.run(self.module, kit.input(x, layout), kit.input(np.array([step], np.int64)))
        due = observer.parameters(kit.host(buffers[0]), kit.host(buffers[1]), observation)
        for tensor, expected in zip((*buffers, *results), (*state, *due), strict=True):
            kit.expect(tensor, expected)


class _MinMax(_Run):
    def call(self, x: np.ndarray, layout: str, **_: Any) -> None:
        results = self.kit.run(self.module, self.kit.input(x, layout))
        for tensor, due in zip(results, quantization.observed(x, **self.options), strict=True):
            self.kit.expect(tensor, due)


class _Quantizer(_Run):
    def call(self, x: np.ndarray, layout: str, **constants: Any) -> None:
        kit, scale, zero_point = self.kit, constants["scale"], constants["zero_point"]
        y = kit.run(self.module, kit.input(x, layout), kit.input(scale), kit.input(zero_point))
        restores = kit.class_name == "FakeQuantization"
        kit.expect(y, quantization.forward(x, scale, zero_point, restores, **self.options))


class _Reader(_Run):
    """Its option `parts` has a list for each part, with each record's integers."""

    def make(self) -> Any:
        def record(values: np.ndarray) -> bytes:
            lists = entry("ints", feature("int64", values.tolist()))
            return framed(lists + entry("raw", feature("bytes", [b"!" + values.tobytes()])))

        parts, self._position = self.options["parts"], 0
        folder = part_files.write_parts(self.kit, *(b"".join(map(record, part)) for part in parts))
        return self.kit.make(folder, self.options["batch_size"], len(parts))

    def read(self, length: int, dtype: str) -> None:
        kit, size = self.kit, self.options["batch_size"]
        stored = [record for part in self.options["parts"] for record in part]
        due = [stored[(self._position + n) % len(stored)] for n in range(size)]
        batch, self._position = kit.run(self.module), self._position + size
        flow_dtype = getattr(kit.flow, dtype)
        raw = kit.construct(kit.nn.OFRecordRawDecoder, "ints", (length,), flow_dtype, truncate=True)
        rows = np.array([np.pad(values, (0, length))[:length] for values in due])
        kit.expect(kit.run(raw, batch), rows.astype(dtype), dtype, kit.record_device)
        strings = kit.run(kit.construct(kit.nn.OFRecordBytesDecoder, "raw"), batch).numpy()
        equal([bytes(string) for string in strings], [b"!" + values.tobytes() for values in due])


RUNS: dict[str, type[_Run]] = {
    "InstanceNorm2d": _Norm,
    "upsample": _Resample,
    "CropMirrorNormalize": _Crop,
    "MovingAverageMinMaxObserver": _Observer,
    "OFRecordReader": _Reader,
    "InstanceNorm1d": _Norm,
    "InstanceNorm3d": _Norm,
    "MinMaxObserver": _MinMax,
    "FakeQuantization": _Quantizer,
    "Quantization": _Quantizer,
}
STEPS = ("call", "read", "mode", "backward", "replace", "assign")


def _elements(value: Any) -> int:
    """Of all the arrays in it. An empty axis hides none of the others."""
    if isinstance(value, np.ndarray):
        return math.prod(max(length, 1) for length in value.shape)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(map(_elements, items))


def _made_by(step: dict[str, Any], options: dict[str, Any]) -> int:
    """No fewer than the elements that a step makes beyond its own arrays."""
    if "x" in step and options.keys() & {"size", "scale_factor"}:
        targets = [axis.target for axis in resample.axes_for(step["x"].shape, **options)]
        return math.prod(max(length, 1) for length in (*step["x"].shape[:2], *targets))
    longest = max((record.size for part in options.get("parts", ()) for record in part), default=0)
    read = abs(options.get("batch_size", 0)) * (longest + abs(step.get("length", 0)) + 1)
    return read + abs(options.get("num_features", 0))


def checked(program: Program) -> Case:
    """The case of a program from a file. A ValueError says that it is none, or too large."""
    try:
        name, dtype, options, steps = (program[k] for k in ("class", "dtype", "options", "steps"))
        if (
            name not in RUNS
            or dtype not in FLOAT_DTYPES
            or any(s["do"] not in STEPS for s in steps)
        ):
            raise ValueError("the program has a class or a step that this suite does not know")
        PROGRAM_STEPS.check(len(steps))
        made = sum(_made_by(step, options) for step in steps or [{}])
        PROGRAM_ELEMENTS.check(_elements(program) + made)
    except (LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise ValueError(f"the program is damaged: {error!r}") from None
    return case_for(program)


def case_for(program: Program) -> Case:
    name, dtype, options, steps = (program[k] for k in ("class", "dtype", "options", "steps"))

    def check(kit: Kit) -> None:
        run = RUNS[name](kit, options)
        for step in steps:
            getattr(run, step["do"])(**{key: value for key, value in step.items() if key != "do"})
        run.backward()

    clause = Clause("fuzz.program", STATEMENT, [name], ["forward"], check)
    return Case(f"{name}.forward-fuzz.program-{dtype}", clause, name, "forward", dtype, {})


def outline(program: Program) -> str:
    """A line for the class, and one for each step."""

    def brief(value: Any) -> str:
        if isinstance(value, np.ndarray):
            return f"{value.dtype}{list(value.shape)}"
        return f"[{', '.join(map(brief, value))}]" if isinstance(value, list) else repr(value)

    def line(name: str, values: dict[str, Any]) -> str:
        return f"{name}({', '.join(f'{k}={brief(v)}' for k, v in values.items() if k != 'do')})"

    steps = (f"  {line(step['do'], step)}" for step in program["steps"])
    return "\n".join([line(program["class"], program["options"]), *steps])
