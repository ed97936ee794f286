"""The specification: a page for each chapter, and a section for each clause."""

from __future__ import annotations

import inspect
import re
import tempfile
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import spec_ref
from conformance import corpus
from conformance.harness.execution import run_kit
from conformance.harness.kit import Kit
from conformance.model.clause import Case
from conformance.operators import SUBJECTS
from generators import evidence
from spec_ref.tables import read_tables

TEXTS = read_tables(Path(__file__).with_name("formulas"))
WITNESSES = {
    evidence.IN_PART: "A framework, in some of its cases only",
    evidence.NEITHER: "None; it rests on OneFlow's documentation and source",
    evidence.UNRECORDED: "not recorded yet",
}


def _witnesses() -> dict[str, str]:
    groups = evidence.witness_groups()
    return {id: WITNESSES.get(group, group.removesuffix(" alone")) for id, group in groups.items()}


def _allows_error(cases: list[Case], scratch: Path) -> bool:
    """As the checks themselves show, on the reference."""
    kits = (Kit(spec_ref.load_backend("reference"), case, scratch) for case in cases)
    return any(run_kit(kit) and not kit.is_exact for kit in kits)


def _formula(id: str) -> dict[str, Any]:
    fitting = (f for f in TEXTS["formula"] if any(fnmatchcase(id, p) for p in f["clauses"]))
    return next(fitting, {})


def _plain(text: str) -> str:
    """A statement is not Markdown, and has stars and underscores of its own."""
    return re.sub(r"([\\*_<>`$\[\]])", r"\\\1", text)


def _section(cases: list[Case], witness: str, scratch: Path) -> Iterator[str]:
    clause, formula = cases[0].clause, _formula(cases[0].clause.id)
    is_generated = formula.get("generated", False)
    allows_error = is_generated or (clause.kind == "behaviour" and _allows_error(cases, scratch))
    if allows_error and "allowed" not in formula:
        raise LookupError(f"{clause.id} allows an error; state it in generators/formulas")
    # A formula may also cover clauses of its operator that need none of its allowance.
    is_stated = allows_error or clause.kind != "behaviour" or formula.get("by_properties")
    allowed = formula.get("allowed") if is_stated else None
    yield f"({clause.id})=\n## {clause.id}"
    yield _plain(clause.statement)
    if "maths" in formula:
        yield f"$$\n{formula['maths'].strip()}\n$$"
    classes, members = (
        ", ".join(f"`{name}`" for name in dict.fromkeys(names))
        for names in ([c.class_name for c in cases], [c.member for c in cases])
    )
    errata = dict.fromkeys(erratum.id for case in cases for erratum in case.errata)
    facts = {
        "Allowed error": " ".join(allowed.split()) if allowed else "None",
        "Applies to": classes if clause.id.startswith("member.") else f"{members} of {classes}",
        "Cases": f"{len(cases)}, in {', '.join(sorted({case.dtype for case in cases}))}",
        "Witness": witness,
        "Errata": ", ".join(f"{{ref}}`{id} <{id.lower()}>`" for id in errata),
    }
    yield "\n".join(f"- **{label}:** {text}" for label, text in facts.items() if text)


def _heading(chapter: str) -> Iterator[str]:
    """A declared layer's chapter needs no entry in generators/formulas."""
    layer = next((layer for layer in SUBJECTS.values() if layer.chapter == chapter), None)
    yield f"# {TEXTS['title'].get(chapter) or (layer.class_name if layer else chapter)}"
    yield TEXTS["preface"].get(chapter, "")
    if layer and layer.operator and not (layer.operator.rounds_itself or layer.operator.is_random):
        yield _plain(layer.statement)
        yield "These formulas give the expected values, and the allowed errors follow from them:"
        formulas = (inspect.getsource(kernel.formula) for kernel in layer.operator.kernels)
        yield "```python\n" + "\n\n".join(formulas) + "```"


def pages() -> Iterator[tuple[str, str]]:
    chapters: dict[str, dict[str, list[Case]]] = {name: {} for name in TEXTS["title"]}
    for case in corpus.cases_by_id().values():
        chapter = chapters.setdefault(case.clause.id.partition(".")[0], {})
        chapter.setdefault(case.clause.id, []).append(case)
    for pattern in (pattern for formula in TEXTS["formula"] for pattern in formula["clauses"]):
        if not any(case.matches(pattern) for case in corpus.cases_by_id().values()):
            raise LookupError(f"{pattern} in generators/formulas matches no clause")

    witnesses = _witnesses()
    with tempfile.TemporaryDirectory() as scratch:
        for name, clauses in chapters.items():
            parts = list(_heading(name))
            parts.append(
                "The symbols of an allowed error are those of [tolerances](../tolerances.md)."
            )
            for id, cases in clauses.items():
                parts += _section(cases, witnesses.get(id, ""), Path(scratch))
            yield f"chapter-{name}.md", "\n\n".join(parts) + "\n"
