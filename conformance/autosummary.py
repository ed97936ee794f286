"""Reads Sphinx autosummary pages, which say what the suite must cover."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

PAGES = Path(__file__).parent / "pages"


class Page(NamedTuple):
    path: Path
    class_name: str
    members: tuple[str, ...]


def read_page(path: Path) -> Page:
    lines = path.read_text(encoding="utf-8-sig").expandtabs().splitlines()
    classes = re.findall(r"^\s*\.\.\s+autoclass::\s*([\w.]+)", "\n".join(lines), re.MULTILINE)
    if len(classes) != 1:
        raise ValueError(f"{path} must have one autoclass directive, but has {len(classes)}")

    members: list[str] = []
    in_list = False
    for number, line in enumerate(lines, start=1):
        text = line.strip()
        if text.startswith(".."):
            in_list = re.match(r"\.\.\s+autosummary::", text) is not None
            members += re.findall(r"auto(?:method|attribute|property)::\s*~?[\w.]*?(\w+)$", text)
        elif text.startswith("~") or (in_list and text and not text.startswith(":")):
            # A line that cannot be read must not drop a member from the suite unnoticed.
            entry = re.fullmatch(r"~?(?:\w+\.)*(\w+)(?:\(.*\))?", text)
            if entry is None:
                raise ValueError(f"{path}, line {number}: {text!r} is not a member's name")
            members.append(entry[1])
    return Page(path, classes[0].rpartition(".")[2], tuple(dict.fromkeys(members)))


def read_pages() -> list[Page]:
    return [read_page(path) for path in sorted(PAGES.glob("*.rst"))]
