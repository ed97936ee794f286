"""Reading a text file however an editor saved it."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, AnyStr

from conformance.numerics.checks import shown
from spec_ref.limits import Limit

WRITTEN_BYTES = Limit("the size of a known-failures file or a page", 2**24, "bytes")
LISTING_BYTES = Limit("the size of a report or a manifest", 2**28, "bytes")
NESTING = Limit("the nesting of JSON or TOML", 100, "levels")


def read_text(path: Path, limit: Limit = WRITTEN_BYTES) -> str:
    """With plain newlines. A ValueError says why there is none."""
    try:
        limit.check(size := path.stat().st_size, str(path))
        with path.open("rb") as file:
            content = file.read() if size else file.read(limit.most + 1)  # A pipe has no size.
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
    if len(content) > limit.most:
        raise limit.error(cause=str(path))
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        # What Windows editors call ANSI. Names are ASCII, so only prose could be affected.
        text = content.decode("cp1252", errors="replace")
    return re.sub(r"\r\n?", "\n", text)


def read_listing(path: Path) -> str:
    """One that the suite wrote, with an entry for each case."""
    return read_text(path, LISTING_BYTES)


def parsed(text: AnyStr, loads: Callable[[AnyStr], Any]) -> Any:
    """What `loads` makes of the text, if it is within `NESTING`."""
    try:
        level = [document := loads(text)]
    except RecursionError:
        raise NESTING.error() from None
    for _ in range(NESTING.most + 1):
        containers = [item for item in level if isinstance(item, (dict, list))]
        level = [v for item in containers for v in (item.values() if type(item) is dict else item)]
    if containers:
        raise NESTING.error()
    return document


def cause(error: Exception) -> str:
    """In words, for an error that came of picking a parsed document apart."""
    return f"it lacks {shown(error.args[0])}" if isinstance(error, KeyError) else str(error)
