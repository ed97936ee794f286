"""Reading the files that a user gives to the suite."""

from __future__ import annotations

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any, AnyStr

from conformance.numerics.checks import shown
from spec_ref import text_files
from spec_ref.limits import Limit

WRITTEN_BYTES = Limit("the size of a known-failures file or a page", 2**24, "bytes")
LISTING_BYTES = Limit("the size of a report or a manifest", 2**28, "bytes")
NESTING = Limit("the nesting of JSON or TOML", 100, "levels")


def read_text(path: Path, limit: Limit = WRITTEN_BYTES) -> str:
    """A user's file, with plain newlines. A ValueError says why there is no text."""
    try:
        text = text_files.read(path, limit)
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
    return io.IncrementalNewlineDecoder(None, translate=True).decode(text, final=True)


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
