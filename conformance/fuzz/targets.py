"""What a search draws programs for: all that the backend supports and is not known to fail."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from conformance import corpus
from conformance.corpus.programs import Program
from conformance.model.cells import BACKWARD, FORWARD, Cell
from conformance.model.clause import Case
from conformance.model.outcome import Description, Outcome, Status

# A kernel may refuse some calls and take others, so one refusal does not settle it.
REFUSALS = 8
GRADIENT_KEYS = ("dy", "dy_layout", "twice")


class Target(NamedTuple):
    class_name: str
    variant: str
    dtype: str
    direction: str = FORWARD


def target_of(case: Case) -> Target | None:
    """The sweeps go through the same spaces as a search. It does not watch for work on the host."""
    if ".sweep-" not in case.clause.id or "on-device" in case.id:
        return None
    direction = BACKWARD if case.clause.backward else FORWARD
    return Target(case.class_name, case.arguments["variant"], case.dtype, direction)


def _has_gradients(program: Program) -> bool:
    return any("dy" in step for step in program["steps"])


class Targets:
    def __init__(
        self, cases: Iterable[Case], backend: Description, known_failures: Mapping[str, str]
    ) -> None:
        """They are those of `cases`, in the dtypes that the backend declares."""
        self._all = dict.fromkeys(
            target
            for case in cases
            if (target := target_of(case))
            and (
                case.dtype == "float32" or backend.declares(case.subject.operator_name, case.dtype)
            )
        )
        self._left_out: dict[Target, tuple[str, str]] = {}
        self._refusals: Counter[Target] = Counter()
        self.passed: Counter[Target] = Counter()
        for case in corpus.all_cases().values():
            if (target := target_of(case)) in self._all:
                assert target is not None
                absent = {cell.kernel for cell in case.cells} & {*backend.absent_kernels}
                reasons = [("unsupported", f"it has no {kernel} kernel") for kernel in absent]
                for word, listed in (
                    ("known", known_failures),
                    ("unsupported", backend.unsupported),
                ):
                    reasons += [(word, why) for p, why in listed.items() if case.matches(p)]
                if reasons:
                    self._left_out.setdefault(target, reasons[0])

    def _is_open(self, target: Target) -> bool:
        """A program with gradients judges its forward calls too."""
        needed = {target, target._replace(direction=FORWARD)}
        return target in self._all and needed.isdisjoint(self._left_out)

    def dtypes(self) -> dict[tuple[str, str], list[str]]:
        """Those still to draw, for each class and variant that has any."""
        found = defaultdict(list)
        for target in filter(self._is_open, self._all):
            if target.direction == FORWARD:
                found[target.class_name, target.variant].append(target.dtype)
        return dict(found)

    def fitted(self, program: Program, variant: str) -> Program | None:
        """Without its gradients if those are left out, or None if all of it is."""
        target = Target(program["class"], variant, program["dtype"])
        if not self._is_open(target):
            return None
        return program if self._is_open(target._replace(direction=BACKWARD)) else forward(program)

    def count(self, program: Program, variant: str, outcome: Outcome) -> bool:
        """Note one that has not failed. Returns whether only its gradients may be refused."""
        is_backward = _has_gradients(program)
        if outcome.cell:
            is_backward = Cell.named(outcome.cell).direction == BACKWARD
        elif outcome.status is Status.INHERITED:
            is_backward = False
        target = Target(
            program["class"], variant, program["dtype"], (FORWARD, BACKWARD)[is_backward]
        )
        if outcome.status is Status.PASSED:
            self.passed[target] += 1
            return False
        self._refusals[target] += 1
        has_passed = self.passed[target] or self.passed[target._replace(direction=BACKWARD)]
        if self._refusals[target] >= REFUSALS and not has_passed:
            why = outcome.message or "the reference's own code does it"
            self._left_out[target] = "unsupported", why
        return is_backward

    def left_out(self) -> Iterator[str]:
        """A line for each class, direction and reason."""
        groups = defaultdict(list)
        for target, why in self._left_out.items():
            if target.direction == FORWARD or self._is_open(target._replace(direction=FORWARD)):
                groups[target.class_name, target.direction, why].append(target)
        for (name, direction, (word, reason)), own in groups.items():
            parts = [name, *[BACKWARD] * (direction == BACKWARD)]
            for field in ("variant", "dtype"):
                values = dict.fromkeys(getattr(target, field) for target in own)
                if values.keys() != {getattr(t, field) for t in self._all if t.class_name == name}:
                    parts.append(", ".join(values))
            yield f"{word} {' '.join(parts)}: {reason}"


def forward(program: Program) -> Program:
    steps = [{k: v for k, v in step.items() if k not in GRADIENT_KEYS} for step in program["steps"]]
    return program | {"steps": steps}
