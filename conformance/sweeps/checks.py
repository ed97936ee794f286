"""The sweeps. Each method's docstring is the statement of its clause."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from conformance.harness import runs
from conformance.harness.host_work import BY_DEFAULT
from conformance.harness.kit import Kit
from conformance.model.spaces import FINITE, Noise, Point, Sample, Space
from conformance.numerics.checks import equal
from conformance.numerics.layouts import VIEWS
from conformance.sweeps import points
from conformance.sweeps.values import TERMS, Repeating, special_ways
from spec_ref import UnsupportedOperator

LONG_SUMS = ("float64", "bfloat16")


class Sweep:
    """One variant of a layer, in one direction and the case's dtype."""

    def __init__(self, kit: Kit, variant: str, backward: bool) -> None:
        assert kit.subject.space is not None
        self._kit, self._variant, self._backward = kit, variant, backward
        self._space: Space = kit.subject.space

    def _sample(self, point: Point, noise: Noise | None = None) -> Sample:
        return self._space.build(point, noise or self._kit.noise)

    def _direction(self, **gradient: Any) -> dict[str, Any]:
        if not self._backward:
            return {}
        return {
            "dy": {"seed": self._kit.random.randint(2**31), **gradient},
            "judges_forward": False,
        }

    def _check(self, sample: Sample, **call: Any) -> None:
        runs.check(self._kit, sample, **self._direction() | call)

    def _visit(self, some: Iterable[Point]) -> None:
        for point in some:
            self._check(self._sample(point))

    def options(self) -> None:
        """Any two options work together."""
        self._visit(points.pairwise(self._space, self._variant))

    def sizes(self, extent: str) -> None:
        """Each length, count and offset may be as large as real data has it, whatever the options.
        It is tried at and just past each power of two, or at two sizes if another class has swept
        the kernel."""
        if extent:
            self._visit(points.sizes(self._space, self._variant, extent, self._kit.dtype))
        else:
            self._visit(points.few_sizes(self._space, self._variant))

    def neighbours(self, path: str) -> None:
        """A likely fast path is right, and is not taken where one option or length differs. If the
        spec allows two results, the gradient belongs to the one that was given."""
        centre = points.fast_path(self._space, self._variant, path)
        lengths = self._kit.dtype == "float32"
        around = points.neighbours(self._space, self._variant, centre, lengths)
        for sample in _distinct(map(self._sample, (centre, *around))):
            self._check(sample)

    def specials(self) -> None:
        """Each operand may hold special values, such as 0, 1, ties, and tiny, large or non-finite
        ones. Where arithmetic gives an infinity, any value that is not finite will do."""
        for point in points.each_option(self._space, self._variant):
            sample = self._sample(point)
            for changed in special_ways(self._space, sample):
                self._check(changed(self._kit.noise))
            for value in FINITE[:1] + FINITE[-2:] if self._backward else ():
                self._check(sample, **self._direction(special=value))

    def sequences(self) -> None:
        """A call does not depend on an earlier one that differs in one argument or in its
        dtype, in either order. A graph that is retained gives the right gradients twice."""
        space, variant = self._space, self._variant
        aligned, odd, *_ = points.each_option(space, variant)
        leading = list(space.options(variant))[:1]
        firsts = [odd, aligned, space.usual(variant) | {name: odd[name] for name in leading}]
        if (own := self._kit.dtype) != "float32":
            firsts = firsts[:1]
            for self._kit.dtype in ("float32", own, "float32", own):
                self._visit(firsts)
        for first in firsts:
            self._check(self._sample(first), twice=True)
            for other in points.neighbours(space, variant, first, lengths=own == "float32"):
                self._visit([other, first])

    def views(self) -> None:
        """Each input may be a view of any strides, offset and alignment."""
        turns = points.each_option(self._space, self._variant)
        for number, layout in enumerate(VIEWS):
            for point in (turns[0], turns[1 + number % (len(turns) - 1)]):
                self._check(self._sample(point), layout=layout, dy_layout=layout)

    def lifetime(self) -> None:
        """A module's copy, and a new one that has loaded its state, go on as it would, in training
        and in eval mode."""
        for point in points.each_option(self._space, self._variant):
            sample = self._sample(point)
            run = runs.start(self._kit, sample.options)
            for step in runs.steps_of(sample):
                run.take(step)
            for by, training in (("state_dict", False), ("copy", True), ("copy", False)):
                run.replace(by)
                run.mode(training)
                run.call(**self._sample(point).inputs)

    def on_device(self) -> None:
        """Off the CPU, no option makes it copy tensors to the host or call the reference's
        kernels."""
        for point in points.pairwise(self._space, self._variant):
            found: list[str] = []
            self._check(self._sample(point), host_work=found)
            if self._kit.flow.device(self._kit.device).type != "cpu":
                equal(self._own_host_work(found), [])

    def _own_host_work(self, found: list[str]) -> list[str]:
        """In a family, plumbing may keep its default. But a layer must have its own kernel."""
        layer = self._kit.subject
        if not layer.is_of_a_family:
            return found
        for kernel in layer.kernels if layer.is_module else ():
            if BY_DEFAULT + kernel in found:
                raise UnsupportedOperator(f"the device leaves {kernel} to the host")
        return [work for work in found if not work.startswith(BY_DEFAULT)]

    def forms(self, path: str) -> None:
        """Its forms as a function or as a method of Tensor give the same results, also where
        options are left at their defaults."""
        for point in points.each_option(self._space, self._variant):
            self._check(self._sample(point), form=path)

    def searched(self) -> None:
        """Indices, offsets and exponents follow the exact rule, at inputs where an obvious rule in
        float32 or float64 gives others."""
        assert self._space.searched is not None
        usual = self._space.usual(self._variant)
        self._visit(usual | change for change in self._space.searched(usual))

    def sums(self) -> None:
        """A sum of very many terms stays within the error of a pairwise or blocked sum. In float64
        one running sum drifts past it, and for bfloat16 a sum that is not held in float32."""
        noise, usual = (
            Repeating(self._kit.random, self._kit.dtype),
            self._space.usual(self._variant),
        )
        for change in self._space.long_sums_of(self._variant):
            self._check(self._sample(usual | change, noise), **self._direction(fill=TERMS))


def _distinct(samples: Iterable[Sample]) -> Iterable[Sample]:
    """Several points may come to the same call, but for its random values."""

    def key(sample: Sample) -> str:
        inputs = [a if np.size(a) < 2 else a.shape for a in sample.inputs.values()]
        return repr((sample.options, sample.training, inputs, list(sample.state)))

    return {key(sample): sample for sample in samples}.values()
