"""What the site says of each entry of the index, and the one table of them all."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from conformance import corpus
from conformance.model.clause import Case
from conformance.model.pages import read_index
from conformance.operators import SUBJECTS
from generators import evidence
from tools.markdown import table
from tools.results import FRAMEWORKS, KERNELS_ONLY, cases_about

BACKENDS = {
    "numba": "Numba",
    "cupy-emulated": "CuPy, emulated",
    "onnxruntime": "ONNX Runtime",
    "oneflow": "OneFlow",
    "torch": "PyTorch",
}
KEY = """\
- **Kernels** are the operators that an entry's cases call, forward and backward. A device may
  leave those in italics to the host: they are [plumbing](../families.md#plumbing), or read records.
- **Witnesses** are the [independent implementations](witnesses.md) that pass some of those cases.
- The other columns come from each backend's [recorded run](results.md) on a CPU. They count the
  float32 cases about an entry's results. The reference passes them all. CuPy has not run on a GPU.

| A cell says | The backend |
|---|---|
| yes | Passes every case |
| forward | Passes every case that needs no gradient, and has no gradients |
| 20 of 25 | Passes so many. The others are unsupported or known failures; see the entry's errata |
| inherited | Passes through the reference's own code |
| no | Does not have it |"""


@dataclass(frozen=True)
class Entry:
    name: str

    @property
    def cases(self) -> list[Case]:
        return corpus.cases_of_entry(self.name)

    @property
    def path(self) -> str:
        """In the namespace."""
        if self.name == "Module":
            return "nn.Module"
        subject = self.cases[0].subject
        if self.name == subject.shown_as:
            return f"nn.{self.name}"
        return subject.path + f".{self.name}" * (self.name != subject.class_name)

    @property
    def page(self) -> str:
        # Two names of a class differ only in case, which some file systems ignore.
        return f"class-{self.path}" + "-spelling" * ("Ofrecord" in self.name)

    @property
    def kernels(self) -> str:
        """In markup that Markdown and reStructuredText share."""
        cases = [case for case in cases_about(self.name) if case.judges_values]
        cases = [case for case in cases if ".sweep-options" in case.clause.id] or cases
        if not cases and self.path.startswith("nn.utils."):  # Every case of these is a call.
            cases = cases_about(self.name)
        called = {cell.operator for case in cases for cell in case.footprint.cells}
        own = {name for case in cases for name in case.subject.kernels}
        records = {case.subject.record_kernel for case in cases} - {""}
        optional = sorted(called & _plumbing() - own | records)
        names = [*sorted(called - {*optional}), *(f"*{name}*" for name in optional)]
        return ", ".join(names) or "None"

    @property
    def witnesses(self) -> str:
        clauses = {case.clause.id for case in cases_about(self.name)}
        found = [
            BACKENDS[name]
            for name in FRAMEWORKS
            if self.support(name).partition(" ")[0] not in ("0", "no", "inherited")
            and not (name in KERNELS_ONLY and self.kernels == "None")
            and any(evidence.testimony(id).get(name) in ("all", "some") for id in clauses)
        ]
        return ", ".join(found) or "None"

    def support(self, backend: str) -> str:
        return evidence.recorded("support")["entries"].get(self.name, {}).get(backend, "")


@cache
def _plumbing() -> set[str]:
    return {layer.operator_name for layer in SUBJECTS.values() if layer.profile == "tensor"}


def by_family() -> dict[str, list[Entry]]:
    return {heading: list(map(Entry, names)) for heading, names in read_index().items()}


def pages() -> Iterator[tuple[str, str]]:
    header, rows = ["Entry", "Kernels", "Witnesses", *BACKENDS.values()], []
    for heading, entries in by_family().items():
        rows.append([f"**{heading}**", *[""] * (len(header) - 1)])
        for entry in entries:
            link = f"[`{entry.name}`]({entry.page}.rst)"
            rows.append([link, entry.kernels, entry.witnesses, *map(entry.support, BACKENDS)])
    title = f"# All {sum(map(len, by_family().values()))} entries"
    lead = "These are the classes and functions that OneFlow's index lists for `oneflow.nn`."
    whole = f"```{{table}}\n:class: entries\n\n{table(header, rows)}\n```"
    yield "entries.md", "\n\n".join([title, lead, KEY, whole]) + "\n"
