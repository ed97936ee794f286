"""Reads Sphinx autosummary pages, which say what the suite must cover."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from conformance.files.text import read_text

PAGES = Path(__file__).parents[1] / "pages"
INDEX = PAGES / "oneflow.nn.rst"


class Page(NamedTuple):
    path: Path
    class_name: str
    """Empty for a page of functions or of classes, which are then its members."""
    members: tuple[str, ...]


def read_page(path: Path) -> Page:
    """A user's page, in any encoding."""
    return _parse(path, read_text(path))


def _parse(path: Path, source: str) -> Page:
    lines = source.expandtabs().splitlines()
    classes = re.findall(r"^\s*\.\.\s+(?:py:)?(?:auto)?class::\s*([\w.]+)", "\n".join(lines), re.M)
    if len(classes) > 1:
        raise ValueError(f"{path} documents {len(classes)} classes, but a page is due for each")

    members: list[str] = []
    list_indent: int | None = None
    for number, line in enumerate(lines, start=1):
        text, indent = line.strip(), len(line) - len(line.lstrip())
        if text and list_indent is not None and indent <= list_indent:
            list_indent = None
        if text.startswith(".."):
            list_indent = indent if re.match(r"\.\.\s+autosummary::", text) else None
            kinds = "method|attribute|property|function"
            members += re.findall(rf"auto(?:{kinds})::\s*~?[\w.]*?(\w+)(?:\(.*\))?$", text)
        elif re.match(r"~\w", text) or (list_indent is not None and text and text[0] != ":"):
            # A line that cannot be read must not drop a member from the suite unnoticed.
            entry = re.fullmatch(r"~?(?:\w+\.)*(\w+)(?:\(.*\))?", text)
            if entry is None:
                raise ValueError(f"{path}, line {number}: {text!r} is not a member's name")
            members.append(entry[1])
        elif text.startswith(":members:"):
            members += re.findall(r"\w+", text.removeprefix(":members:"))
    if not (classes or members):
        raise ValueError(f"{path} is not an autosummary page: it names no class or function")
    return Page(path, "".join(classes).rpartition(".")[2], tuple(dict.fromkeys(members)))


def read_pages() -> list[Page]:
    """The suite's own pages of classes, which are UTF-8."""
    paths = sorted(set(PAGES.glob("*.rst")) - {INDEX})
    return [_parse(path, path.read_text(encoding="utf-8")) for path in paths]


def read_index() -> dict[str, tuple[str, ...]]:
    """The last name of each entry of ``oneflow.nn``, by the heading that it stands under."""
    _, *parts = re.split(r"^(.+)\n-{3,}$", INDEX.read_text(encoding="utf-8"), flags=re.M)
    sections = zip(parts[::2], parts[1::2], strict=True)
    return {heading: _parse(INDEX, text).members for heading, text in sections}
