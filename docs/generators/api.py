"""A page for each class, with every member that its autosummary page lists, and their clauses."""

from __future__ import annotations

import inspect
import textwrap
from collections import defaultdict
from collections.abc import Iterator
from operator import attrgetter
from typing import Any

from sphinx.ext.napoleon import GoogleDocstring

import spec_ref
from conformance import corpus
from conformance.model.pages import Page
from conformance.operators import FIVE, SUBJECTS

OTHERS = {
    "nn.functional.interpolate": "function",
    "save": "function",
    "load": "function",
    "from_dlpack": "function",
    "OFRecordWriter": "class",
    "load_backend": "function",
    "register_device": "function",
    "Backend": "class",
    "DeviceKernels": "class",
}


# Autodoc leaves out the text that these inherit from object.
BARE_MEMBERS = {
    "__init__": "Take the arguments that the class describes.",
    "__new__": "Make an instance that is not yet initialised.",
}


def describe_bare_member(
    app: Any, what: str, name: str, obj: Any, options: Any, lines: list[str]
) -> None:
    member = name.rpartition(".")[2]
    if member in BARE_MEMBERS and not any(lines):
        lines[:] = [BARE_MEMBERS[member], ""]


def _title(text: str) -> str:
    return f"{text}\n{'=' * len(text)}\n"


def _class_page(page: Page, clauses: dict[tuple[str, str], dict[str, None]]) -> Iterator[str]:
    path = SUBJECTS[page.class_name].path
    cls, name = attrgetter(path)(spec_ref), page.class_name
    yield _title(path)
    yield f".. currentmodule:: spec_ref.{path.rpartition('.')[0]}\n"
    # Autodoc would give a second name of a class, such as upsample, no more than "alias of".
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(cls).parameters.values()]
    yield f".. py:class:: {name}{inspect.Signature(bare)}\n"
    yield textwrap.indent(f"{GoogleDocstring(inspect.getdoc(cls) or '')}\n", "   ")
    yield ".. autosummary::\n   :nosignatures:\n"
    yield "".join(f"   ~{name}.{member}\n" for member in page.members)
    for member in page.members:
        found = getattr(cls, member)
        if not inspect.getdoc(found):
            raise LookupError(
                f"{name}.{member} is listed in {page.path.name}, but has no docstring"
            )
        yield f".. auto{'method' if callable(found) else 'attribute'}:: {name}.{member}\n"
        yield f"   Clauses: {', '.join(f':ref:`{id}`' for id in clauses[name, member])}\n"


def pages() -> Iterator[tuple[str, str]]:
    clauses: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for case in corpus.all_cases().values():
        if case.clause.kind not in ("presence", "signature"):
            clauses[case.class_name, case.member][case.clause.id] = None
    listed = sorted(corpus.pages(), key=lambda page: (page.class_name not in FIVE, page.class_name))
    # Not by the class's name alone: two of those differ only in case.
    names = [f"class-{SUBJECTS[page.class_name].path}" for page in listed]
    names = [name + "-spelling" * ("Ofrecord" in name) for name in names]
    for name, page in zip(names, listed, strict=True):
        yield f"{name}.rst", "\n".join(_class_page(page, clauses))

    directives = (
        f".. auto{kind}:: spec_ref.{path}\n"
        + "   :members:\n   :undoc-members:\n" * (kind == "class")
        for path, kind in OTHERS.items()
    )
    yield "functions.rst", "\n".join([_title("Functions and the backend interface"), *directives])
    contents = "".join(f"   {name}\n" for name in (*names, "functions"))
    yield "api.rst", f"{_title('The reference')}\n.. toctree::\n   :maxdepth: 1\n\n{contents}"
