"""Takes steps with one layer on a backend, and judges each by the reference from the same state.

A step is a dict of plain data and arrays, whose ``do`` names a method of `Run`.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from operator import attrgetter
from typing import Any

import numpy as np

import spec_ref
from conformance.harness import bounds_device, forms
from conformance.harness.bounds_device import due
from conformance.harness.host_work import noting_host_work
from conformance.harness.kit import Kit
from conformance.model.layer_spec import SUBJECTS
from conformance.model.spaces import Noise, Sample
from conformance.numerics.bounded import Bounded
from conformance.numerics.checks import Mismatch, equal, holds
from conformance.numerics.tolerances import Expected, compare

Step = dict[str, Any]
Gradient = np.ndarray | Mapping[str, Any]
"""The output's gradient, or how to draw one: a ``seed`` and perhaps a ``special`` value, or
values to ``fill`` it with."""


def steps_of(sample: Sample, **call: Any) -> Iterator[Step]:
    """For a module that has the sample's options."""
    if sample.inputs.get("do"):
        yield sample.inputs
        return
    for name, values in sample.state.items():
        yield {"do": "assign", "name": name, "values": values}
    yield {"do": "mode", "training": sample.training}
    yield {"do": "call", **sample.inputs, **call}


def _arguments(kit: Kit, options: Mapping[str, Any]) -> dict[str, Any]:
    def argument(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return kit.named(kit.tensor(value), f"{value.dtype}{list(value.shape)}")
        return tuple(value) if isinstance(value, list) else value  # JSON has no tuples.

    named = {name: argument(value) for name, value in options.items()}
    if kit.subject.dtype_argument and kit.dtype != "float32":
        named[kit.subject.dtype_argument] = getattr(kit.flow, kit.dtype)
    return named


def construct(kit: Kit, options: Mapping[str, Any]) -> Any:
    named = _arguments(kit, options)
    if not kit.subject.is_module:
        return forms.as_module(kit, named)
    return kit.make(**{n: value for n, value in named.items() if n not in forms.of_the_call(kit)})


class Reference:
    """A module on the device that gives expected values and allowed errors."""

    def __init__(self, kit: Kit, options: Mapping[str, Any], class_name: str = "") -> None:
        """By default it is of the case's own class."""
        self._kit = kit.on(bounds_device.backend())
        self._kit.subject = SUBJECTS[class_name] if class_name else kit.subject
        self._kit.dtype, self._options = kit.dtype, options
        self._precisions = kit.backend.precisions
        self.module = construct(self._kit, options)
        if isinstance(self.module, spec_ref.nn.SyncBatchNorm):
            # It is given the whole batch, even on one of several ranks.
            vars(self.module)["forward"] = self.module._normalized
        self._function = forms.calling(self._kit, self.module, options)
        self.state_names = list(self.module.state_dict())

    def _tensor(self, values: np.ndarray) -> spec_ref.Tensor:
        return spec_ref.tensor(values, device=bounds_device.DEVICE)

    def functions(self, shape: tuple[int, ...]) -> list[Any]:
        """Each gives results that a backend may give."""
        alternatives = self._kit.subject.alternatives
        return [*(alternatives(self._options, shape) if alternatives else ())] or [self._function]

    def call(
        self, state: Mapping[str, Any], inputs: list[Any], training: bool, function: Any = None
    ) -> dict[str, Any]:
        """Each output, and then the new state, by name."""
        for name, values in state.items():
            attrgetter(name)(self.module).data = self._tensor(values)
        self.module.train(training)
        tensors = [None if values is None else self._tensor(values) for values in inputs]
        self._inputs = _with_gradients(self._kit, tensors)
        for tensor in self._inputs.values():
            tensor.requires_grad_(self._kit.subject.has_gradient)
        with bounds_device.allowing(self._precisions):
            outputs = _outputs(self._kit, (function or self._function)(*tensors))
        self._outputs = outputs
        found = outputs | self.module.state_dict()
        return {name: due(tensor) for name, tensor in found.items()}

    def gradients(self, *seeds: np.ndarray) -> dict[str, Any]:
        """Of the latest call, as ``d`` with each input's and each parameter's name.

        `seeds` are the gradients of its first outputs.
        """
        leaves = _leaves(self.module, self._inputs)
        for leaf in leaves.values():
            leaf.grad = None
        with bounds_device.allowing(self._precisions):
            for output, seed in zip(self._outputs.values(), seeds, strict=False):
                output.backward(self._tensor(seed), retain_graph=True)
        return {name: due(leaf.grad) for name, leaf in leaves.items()}


def _outputs(kit: Kit, result: Any) -> dict[str, Any]:
    if kit.subject.is_of_a_family:
        items = result if isinstance(result, (tuple, list)) else [result]
        own = [*kit.subject.outputs, *(f"y{place or ''}" for place in range(len(items)))]
        return dict(zip(own, items, strict=False))
    assert kit.subject.operator is not None
    names = kit.subject.operator.outputs
    if len(names) == 1:
        return {names[0]: result}
    holds(isinstance(result, tuple) and len(result) == len(names), f"a tuple of {names}")
    return dict(zip(names, result, strict=True))


def _with_gradients(kit: Kit, inputs: list[Any]) -> dict[str, Any]:
    """Those of these tensors that may have a gradient, by name."""
    return {
        name: tensor
        for name, tensor in zip(kit.subject.inputs, inputs, strict=False)
        if name in kit.subject.gradients and tensor is not None and tensor.is_floating_point()
    }


def _leaves(module: Any, inputs: Mapping[str, Any]) -> dict[str, Any]:
    return {f"d{name}": leaf for name, leaf in (*inputs.items(), *module.named_parameters())}


def expected_of(got: np.ndarray, bounds: Any, literal: Any = None) -> Expected:
    """`bounds` is from the bounds device. Where that leaves a choice, `got` has made it."""
    if not isinstance(bounds, Bounded):
        return Expected(bounds).worked(literal)
    expected = bounds.expected().worked(literal)
    if (is_lost := np.isinf(bounds.error)).any():
        expected = expected.or_non_finite(got, is_lost)
    if (is_open := bounds.undefined()).any() and got.shape == is_open.shape:
        expected = expected._replace(values=np.where(is_open, got, expected.values))
    return expected


def expect(kit: Kit, name: str, tensor: Any, bounds: Any, literal: Any = None) -> None:
    """`bounds` is what `Reference` gave for it."""
    try:
        dtype = "" if isinstance(bounds, Bounded) else bounds.dtype.name
        kit.expect(tensor, expected_of(kit.host(tensor), bounds, literal), dtype)
    except Mismatch as mismatch:
        raise Mismatch(mismatch.difference, output=name, **mismatch.lines) from None


class Run:
    STEPS: tuple[str, ...] = ("call", "mode", "backward", "replace", "assign", "remake")

    def __init__(self, kit: Kit, options: dict[str, Any]) -> None:
        self.kit = kit
        self.pending: list[Callable[[], None]] = []
        self.host_work: list[str] | None = None
        """If this is a list, what a call or its backward pass does on the host is noted in it."""
        self.remake(options)

    def take(self, step: Step) -> None:
        getattr(self, step["do"])(**{key: value for key, value in step.items() if key != "do"})

    def make(self) -> Any:
        return construct(self.kit, self.options)

    def state(self) -> dict[str, np.ndarray]:
        names = self._reference.state_names
        return {name: self.kit.host(attrgetter(name)(self.module)) for name in names}

    def remake(self, options: dict[str, Any]) -> None:
        """Go on with a new module."""
        self.backward()
        self.options, self.training = options, True
        self.module = self.make()
        if self.kit.subject.computes:
            self._reference = Reference(self.kit, options)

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
        self.kit.assign(attrgetter(name)(self.module), values)

    def call(
        self,
        layout: str = "dense",
        dy: Gradient | None = None,
        dy_layout: str = "dense",
        twice: bool = False,
        literals: Mapping[str, Any] | None = None,
        judges_forward: bool = True,
        form: str = "",
        **named: Any,
    ) -> None:
        """With `dy`, its backward pass is made and judged at the next step `backward`.

        Args:
            twice: make two backward passes through the one graph.
            literals: results that stand in for the reference's, by name.
            form: one of the layer's other forms, to call with the module's options and state.
        """
        kit, literals = self.kit, literals or {}
        if self.training and next(self.module.buffers(), None) is not None:
            self.backward()  # Whether an update spoils an earlier call's graph is left open.
        # A program may give a step counter as a plain int.
        inputs: list[Any] = [
            np.array([v]) if type(v := named.get(n)) is int else v for n in kit.subject.inputs
        ]
        tensors = [
            None if a is None else kit.input(a, layout if a.ndim else "dense") for a in inputs
        ]
        leaves = _with_gradients(kit, tensors) if dy is not None else {}
        for leaf in leaves.values():
            leaf.requires_grad_()
        before = self.state()
        function = self._form(form) if form else forms.calling(kit, self.module, self.options)
        result = kit.run(self._watched(function), *tensors)
        outputs = _outputs(kit, result)

        chosen, *tied = self._fitting(before, inputs, outputs)
        bounds = self._reference.call(before, inputs, self.training, chosen)
        if len(outputs) != len(bounds) - len(before):
            raise Mismatch(got=f"{len(outputs)} outputs", expected=str(len(bounds) - len(before)))
        if form:  # A function keeps no count of its calls.
            bounds = {name: due for name, due in bounds.items() if name in outputs or due.ndim}
        if kit.subject.results_follow_state:
            again = self._reference.call(self.state(), inputs, training=False)
            bounds |= {name: again[name] for name in outputs}
        for name in reversed(bounds) if judges_forward else ():
            tensor = outputs[name] if name in outputs else attrgetter(name)(self.module)
            expect(kit, name, tensor, bounds[name], literals.get(name))
        if dy is not None:
            # A gradient that is spelt out is that of the first output alone.
            is_drawn = not isinstance(dy, np.ndarray) and "seed" in dy
            names = kit.subject.outputs if is_drawn and kit.subject.outputs else ["y"]
            first = [_drawn(dy, bounds[name], kit.dtype) for name in names]
            passes = [first, [np.asarray(-np.flip(seed)) for seed in first]][: 1 + twice]
            allowed = [[self._reference.gradients(*seeds)] for seeds in passes]
            for other in tied:
                self._reference.call(before, inputs, self.training, other)
                for choices, seeds in zip(allowed, passes, strict=True):
                    choices.append(self._reference.gradients(*seeds))
            ys = [outputs[name] for name in names]
            self._queue_backward(ys, leaves, passes, allowed, dy_layout, literals)

    def _form(self, path: str) -> Any:
        kit = self.kit
        state = {name: attrgetter(name)(self.module) for name in self._reference.state_names}
        form = kit.subject.forms[path]
        named = _arguments(kit, forms.without_defaults(kit, form, self.options)) | state
        return forms.bound(kit, path, form, named, self.training)

    def _watched(self, function: Any) -> Any:
        if (found := self.host_work) is None:
            return function

        def watched(*arguments: Any, **named: Any) -> Any:
            with noting_host_work(found):
                return function(*arguments, **named)

        vars(watched)["__wrapped__"], watched.__name__ = function, self.kit.text(function)
        return watched

    def _fitting(self, state: Any, inputs: list[Any], outputs: dict[str, Any]) -> list[Any]:
        """The allowed functions that give the backend's output, so that their gradient is due.

        On some inputs, such as a constant one, several do. If none does, it is the last alone.
        """

        def fits(function: Any) -> bool:
            bounds = self._reference.call(state, inputs, self.training, function)
            return self._are_within({"y": outputs["y"]}, bounds)

        *others, last = functions = self._reference.functions(inputs[0].shape)
        return [*filter(fits, functions if others else [])] or [last]

    def _are_within(self, tensors: Mapping[str, Any], bounds: Mapping[str, Any]) -> bool:
        try:
            for name, tensor in tensors.items():
                got = self.kit.host(tensor)
                compare(got, expected_of(got, bounds[name]))
        except Mismatch:
            return False
        return True

    def _queue_backward(
        self,
        outputs: list[Any],
        inputs: Any,
        passes: list[list[np.ndarray]],
        allowed: list[list[dict[str, Any]]],
        layout: str,
        literals: Mapping[str, Any],
    ) -> None:
        """For each pass, `allowed` has the sets of gradients among which the backend may choose."""
        kit, call, leaves = self.kit, self.kit.last_call, _leaves(self.module, inputs)

        def check() -> None:
            kit.last_call = call
            for seeds, choices in zip(passes, allowed, strict=True):
                for leaf in leaves.values():
                    leaf.grad = None
                with nullcontext() if self.host_work is None else noting_host_work(self.host_work):
                    for y, seed in zip(outputs, seeds, strict=True):
                        options = {} if seed is passes[-1][-1] else {"retain_graph": True}
                        kit.backward(y, seed, layout if seed.ndim else "dense", **options)
                *others, last = choices
                equal(list(leaves), list(last))
                found = {name: leaf.grad for name, leaf in leaves.items()}
                bounds = next((b for b in others if self._are_within(found, b)), last)
                for name, gradient in found.items():
                    expect(kit, name, gradient, bounds[name], literals.get(name))

        self.pending.append(check)


def _drawn(dy: Gradient, y: Bounded, dtype: str) -> np.ndarray:
    if isinstance(dy, np.ndarray):
        return dy
    if "fill" in dy:
        return np.resize(np.array(dy["fill"], dtype), y.shape)
    noise = Noise(np.random.RandomState(np.random.PCG64(dy["seed"])), dtype)
    # Not centred and not independent of y, or terms of a gradient would vanish in long sums.
    values = noise.normal(y.shape, 0.3 + 0.5 * (y.value > 0))
    if "special" in dy:
        values.flat[::3] = noise.special(dy["special"])
    return values


def start(kit: Kit, options: dict[str, Any]) -> Run:
    return (kit.subject.run or Run)(kit, options)


def check(kit: Kit, sample: Sample, host_work: list[str] | None = None, **call: Any) -> None:
    """One call of a new module, with the arguments of `Run.call`."""
    run = start(kit, sample.options)
    run.host_work = host_work
    for step in steps_of(sample, **call):
        run.take(step)
    run.backward()
