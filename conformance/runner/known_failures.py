"""Failures that a vendor knows of. They keep a run green, and never count as passes."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from conformance import corpus
from conformance.files.text import NESTING, parsed, read_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FORMAT_VERSION = 1
TABLE = "known_failure"
# The parser needs memory in the square of a dotted key's length, so this is found beforehand.
DEEP_KEY = re.compile(
    rf"""(?:\.[ \t]*(?:[\w-]+|"(?:[^"\\\n]|\\.)*"|'[^'\n]*')[ \t]*){{{NESTING.most}}}"""
)


class KnownFailuresError(ValueError):
    pass


def read(path: Path) -> dict[str, str]:
    """A reason for each pattern, from ``[[known_failure]]`` tables of those two keys."""
    text = _text(path)
    try:
        if DEEP_KEY.search(text):
            raise NESTING.error()
        document = parsed(text, tomllib.loads)
    except tomllib.TOMLDecodeError as error:
        last = f"(at line {len(text.splitlines())})"
        raise KnownFailuresError(
            f"{path} is not TOML: {str(error).replace('(at end of document)', last)}"
        ) from None
    except ValueError as error:
        raise KnownFailuresError(f"{path}: {error}") from None

    def fault(problem: str, pattern: str, occurrence: int = 0) -> KnownFailuresError:
        lines = [n for n, line in enumerate(text.split("\n"), 1) if re.match(pattern, line.strip())]
        line = lines[min(occurrence, len(lines) - 1)] if lines else 1
        return KnownFailuresError(f"{path}, line {line}: {problem}")

    if (version := document.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise fault(f"this suite reads version {FORMAT_VERSION}, not {version!r}", r"\W*version")
    tables = document.pop(TABLE, [])
    for key in document:
        raise fault(
            f"{key!r} is unknown; start each entry with [[{TABLE}]]", rf"\W*{re.escape(key)}"
        )
    if not isinstance(tables, list):
        raise fault(f"start each entry with [[{TABLE}]]", rf"\W*{TABLE}")

    reasons: dict[str, str] = {}
    for place, table in enumerate(tables):
        if problem := _problem(table, reasons):
            raise fault(problem, rf"\W*{TABLE}", place)
        reasons[table["pattern"].strip()] = table["reason"].strip()
    return reasons


def _text(path: Path) -> str:
    try:
        return read_text(path)
    except ValueError as error:
        raise KnownFailuresError(str(error)) from None


def _problem(table: Any, earlier: Mapping[str, str]) -> str:
    if not isinstance(table, dict):
        return "an entry is a table with a pattern and a reason"
    for key in table.keys() - {"pattern", "reason"}:
        return f"{key!r} is unknown; an entry has a pattern and a reason"
    for key in ("pattern", "reason"):
        if not isinstance(table.get(key), str) or not table[key].strip():
            return f"this entry needs a {key}, as text"
    pattern = table["pattern"].strip()
    return f"{pattern!r} is listed twice" if pattern in earlier else unmatched(pattern)


def unmatched(pattern: str) -> str:
    is_matched = corpus.matching(pattern, huge=True)
    return "" if is_matched else f"{pattern!r} matches no clause or case id"


def check_declared(backend: str, patterns: Mapping[str, str]) -> None:
    for pattern, reason in patterns.items():
        problem = unmatched(pattern) if reason.strip() else f"{pattern!r} has no reason"
        if problem:
            raise KnownFailuresError(f"backend {backend!r}: {problem}")
