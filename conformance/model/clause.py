"""A clause is one normative sentence, with the cases and the check that test it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cache, cached_property, partial
from typing import Any, NamedTuple, TypeVar

from conformance.model import footprints
from conformance.model.cells import BACKWARD, CHANNELS_LAST, CONTIGUOUS, FORWARD, Cell
from conformance.model.layer_spec import SUBJECTS, LayerSpec
from spec_ref.backend import ALL_FLOAT_DTYPES
from spec_ref.errata import Erratum
from spec_ref.errata import load as load_errata

FLOAT32 = ("float32",)
FLOATS = ALL_FLOAT_DTYPES

INFERENCE = "inference"
"""The one profile that has no cases of its own, but a part of those of ``core``."""
DEFAULT_PROFILES = (
    *("core", INFERENCE, "performance", "float16", "bfloat16", "float64", CHANNELS_LAST),
    *("companions", "distributed"),
)
PARALLEL = "parallel"
"""The families' cases on several ranks, so that one process can earn a family's verdict."""
BEYOND_INT32 = "beyond-int32"

Check = TypeVar("Check", bound=Callable[..., None])


class Arguments(NamedTuple):
    values: Mapping[str, Any]
    dtypes: Sequence[str] | None


def params(dtypes: Sequence[str] | None = None, /, **values: Any) -> Arguments:
    """The keyword arguments of a check, and the dtypes to run in if not all of the clause's."""
    return Arguments(values, dtypes)


@dataclass(frozen=True)
class Clause:
    id: str
    statement: str
    classes: Sequence[str]
    members: Sequence[str]
    check: Callable[..., None]
    cases: Mapping[str, Arguments] = field(default_factory=dict)
    dtypes: Sequence[str] = FLOAT32
    kind: str = "behaviour"
    accelerators_only: bool = False
    """A device with the host's memory has no such cases, nor one that lacks their dtype."""
    vectors: bool = True
    """Its kernel calls are worth exporting, and each has one right result."""
    is_huge: bool = False
    layout: str = CONTIGUOUS
    """A channels-last clause runs only where its kernels are declared to take that layout."""

    @property
    def is_about_behaviour(self) -> bool:
        """In one process or on several ranks."""
        return self.kind in ("behaviour", "distributed")

    @property
    def backward(self) -> bool:
        """Whether it judges only gradients. Some clauses of the default profiles judge both."""
        return self.id.endswith("-backward")


REGISTRY: dict[str, Clause] = {}


def _perhaps_forward_only(
    check: Callable[..., None], kit: Any, forward_only: bool = False, **arguments: Any
) -> None:
    with kit.without_gradients() if forward_only else nullcontext():
        check(kit, **arguments)


@dataclass(frozen=True)
class Chapter:
    """A decorator that makes clauses about some classes. A check's docstring is its statement."""

    prefix: str
    classes: Sequence[str]
    kind: str = "behaviour"
    accelerators_only: bool = False
    vectors: bool = True

    def __call__(
        self,
        name: str,
        *members: str,
        cases: Mapping[str, Arguments] | None = None,
        dtypes: Sequence[str] = FLOAT32,
        vectors: bool = True,
        forward_too: bool = False,
    ) -> Callable[[Check], Check]:
        """The check runs for each class, member, case and dtype, with a `Kit` and the case.

        With `forward_too`, each case has a twin that ends where its backward pass would begin. A
        device without gradients is judged on that.
        """
        every = dict(cases or {})
        for label, (values, own) in list(every.items()) if forward_too else ():
            every[f"{label}-forward-only"] = params(own, **values, forward_only=True)

        def register(check: Check) -> Check:
            id, statement = f"{self.prefix}.{name}", " ".join((inspect.getdoc(check) or "").split())
            if id in REGISTRY:
                raise ValueError(f"two clauses have the id {id}")
            REGISTRY[id] = Clause(
                id,
                statement,
                self.classes,
                members,
                partial(_perhaps_forward_only, check) if forward_too else check,
                every,
                dtypes,
                kind=self.kind,
                accelerators_only=self.accelerators_only,
                vectors=self.vectors and vectors,
            )
            return check

        return register


@dataclass(frozen=True)
class Case:
    id: str
    """``Class.member-clause``, then the case's name and dtype where the clause has several."""
    clause: Clause
    class_name: str
    member: str
    dtype: str
    arguments: Mapping[str, Any]

    @property
    def subject(self) -> LayerSpec:
        return SUBJECTS[self.class_name]

    @property
    def is_timed(self) -> bool:
        return self.clause.kind == "performance"

    @cached_property
    def profile(self) -> str:
        if self.clause.is_huge:
            return BEYOND_INT32
        if (family := self.subject.profile) not in DEFAULT_PROFILES:
            return PARALLEL if self.clause.kind == "distributed" else family
        if self.clause.layout == CHANNELS_LAST:
            return CHANNELS_LAST
        if self.clause.kind in ("performance", "distributed"):
            return self.clause.kind
        if family != "core" and self.dtype != "bfloat16":
            return "companions"
        return "core" if self.dtype == "float32" else self.dtype

    def is_in(self, profiles: Collection[str]) -> bool:
        return self.profile in profiles or (INFERENCE in profiles and self.is_inference)

    @cached_property
    def is_inference(self) -> bool:
        cells, _, has_gradients = self.footprint
        return self.profile == "core" and not (has_gradients or any(c.is_training for c in cells))

    @property
    def footprint_keys(self) -> tuple[str, ...]:
        of_class = f"{self.class_name} {self.clause.id}"
        return self.clause.id, of_class, self.id.removesuffix(f"-{self.dtype}") + " ", self.id

    @cached_property
    def footprint(self) -> footprints.Footprint:
        return footprints.find(self.footprint_keys, self.dtype)

    @property
    def judges_values(self) -> bool:
        """Whether it is about what its class computes, and not about what any module does."""
        is_call = self.member in ("forward", self.class_name)
        return is_call and self.clause.kind == "behaviour" and not self.clause.is_huge

    @cached_property
    def cells(self) -> frozenset[Cell]:
        """Of the support table. If it calls a backward kernel, it stands in that one's alone."""
        own = {c for c in self.footprint.cells if c.operator == self.subject.operator_name}
        own -= {c._replace(direction=FORWARD) for c in own if c.direction == BACKWARD}
        in_dtype = {c for c in own if c.dtype == self.dtype} or own
        return frozenset(
            c._replace(layout=self.clause.layout) for c in in_dtype if self.judges_values
        )

    @cached_property
    def optional_dtypes(self) -> set[tuple[str, str]]:
        """Each dtype but float32 that it needs, after the operator that must take it, if any."""
        needed = {(cell.operator, cell.dtype) for cell in self.footprint.cells}
        needed |= {("", dtype) for dtype in self.footprint.dtypes}
        needed.add((self.subject.operator_name, self.dtype))
        return {(operator, dtype) for operator, dtype in needed if dtype != "float32"}

    @property
    def channels_last_kernels(self) -> list[str]:
        """Those that must take that layout."""
        if self.clause.layout != CHANNELS_LAST or self.subject.operator is None:
            return []
        has_backward = self.clause.backward or self.arguments.get("backward", False)
        return [kernel.name for kernel in self.subject.operator.kernels[: 1 + has_backward]]

    @cached_property
    def errata(self) -> list[Erratum]:
        """The errata whose requirement this case pins."""
        pinning = _pinning(self.class_name, self.clause.id.partition(".")[0])
        return [e for e, pins in pinning if pins.match(self.id) or pins.match(self.clause.id)]

    def matches(self, pattern: str) -> bool:
        """Whether a shell-style pattern fits this case's id or its clause's."""
        fits = _matcher(pattern)
        return bool(fits(self.id) or fits(self.clause.id))


@cache
def _matcher(pattern: str) -> Callable[[str], object]:
    """Python 3.10's own cache is too small for an adapter's patterns."""
    return re.compile(translate(pattern)).match


@cache
def _pins() -> list[tuple[Erratum, re.Pattern[str], tuple[str, ...]]]:
    """Each erratum's patterns as one, and the plain start of each up to its first dot."""
    return [
        (
            erratum,
            re.compile("|".join(map(translate, erratum.cases))),
            tuple(re.split(r"[*?[.]", pattern)[0] for pattern in erratum.cases),
        )
        for erratum in load_errata()
        if erratum.cases
    ]


@cache
def _pinning(class_name: str, chapter: str) -> list[tuple[Erratum, re.Pattern[str]]]:
    """The errata that may pin such a case. A report asks about every case."""
    return [
        (erratum, pins)
        for erratum, pins, starts in _pins()
        if class_name.startswith(starts) or chapter.startswith(starts)
    ]
