"""A page for each class and function: its own members first, with their clauses and errata."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import Any

from sphinx.ext.napoleon import GoogleDocstring

import spec_ref
from conformance import corpus
from conformance.model.clause import Case
from conformance.operators import FIVE
from generators.entries import Entry, by_family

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


def _title(text: str, line: str = "=") -> str:
    return f"{text}\n{line * len(text)}\n"


def _clauses(cases: Iterable[Case]) -> str:
    ids = {case.clause.id for case in cases if case.clause.kind not in ("presence", "signature")}
    return ", ".join(f":ref:`{id}`" for id in sorted(ids))


def _is_from_module(cls: type, member: str) -> bool:
    owner = next(base for base in cls.__mro__ if member in vars(base))
    return owner in spec_ref.nn.Module.__mro__


def _members(entry: Entry, cls: type) -> dict[str, list[str]]:
    """Those that its page lists, by the heading that they stand under."""
    if cls is spec_ref.nn.Module:
        listed = (m for page in corpus.pages() if page.class_name in FIVE for m in page.members)
        return {"Members": [member for member in dict.fromkeys(listed) if hasattr(cls, member)]}
    class_name, found = entry.cases[0].class_name, dict[str, list[str]]()
    members = [m for page in corpus.pages() if page.class_name == class_name for m in page.members]
    for member in sorted(members, key=lambda member: _is_from_module(cls, member)):
        heading = "Members from Module" if _is_from_module(cls, member) else "Its own members"
        found.setdefault(heading, []).append(member)
    return found


def _errata(entry: Entry) -> Iterator[str]:
    """Those of Module stand on its page alone."""
    own = (c for c in entry.cases if c.clause.id.startswith("module.") == (entry.name == "Module"))
    if errata := {erratum.id: erratum for case in own for erratum in case.errata}:
        yield _title("Errata", "-")
    for id, erratum in errata.items():
        yield f"- :ref:`{id} <{id.lower()}>`: ``{erratum.input}``\n"


def _page(entry: Entry) -> Iterator[str]:
    thing, (parent, _, name) = attrgetter(entry.path)(spec_ref), entry.path.rpartition(".")
    yield _title(entry.path.replace("_", r"\_"))
    yield f".. currentmodule:: spec_ref.{parent}\n"
    # Autodoc would give a second name of a class, such as OfrecordReader, no more than "alias of".
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(thing).parameters.values()]
    kind = "class" if isinstance(thing, type) else "function"
    yield f".. py:{kind}:: {name}{inspect.Signature(bare)}\n"
    yield textwrap.indent(f"{GoogleDocstring(inspect.getdoc(thing) or '')}\n", "   ")
    yield f":Kernels: {entry.kernels}"
    if not (sections := _members(entry, thing)):
        yield f":Clauses: {_clauses(entry.cases)}"
    elif thing is not spec_ref.nn.Module:
        yield ":Base class: :doc:`class-nn.Module`"
    yield ""
    for place, (heading, members) in enumerate(sections.items()):
        yield _title(heading, "-")
        for member in members:
            if not inspect.getdoc(found := getattr(thing, member)):
                raise LookupError(f"{name}.{member} is listed on its page, but has no docstring")
            yield f".. auto{'method' if callable(found) else 'attribute'}:: {name}.{member}\n"
            if clauses := _clauses(case for case in entry.cases if case.member == member):
                yield f"   Clauses: {clauses}\n"
        yield from _errata(entry) if place == 0 else ()
    yield from () if sections else _errata(entry)


def unlisted() -> list[Entry]:
    """The classes that the index lacks."""
    listed = {entry.cases[0].class_name for entries in by_family().values() for entry in entries}
    return [Entry(page.class_name) for page in corpus.pages() if page.class_name not in listed]


def pages() -> Iterator[tuple[str, str]]:
    for entries in (*by_family().values(), unlisted()):
        for entry in entries:
            yield f"{entry.page}.rst", "\n".join(_page(entry))

    directives = (
        f".. auto{kind}:: spec_ref.{path}\n"
        + "   :members:\n   :undoc-members:\n" * (kind == "class")
        for path, kind in OTHERS.items()
    )
    yield "functions.rst", "\n".join([_title("Functions and the backend interface"), *directives])
