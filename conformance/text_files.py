"""Reading a text file however an editor saved it."""

from __future__ import annotations

import codecs
import re
from pathlib import Path


def read_text(path: Path) -> str:
    """With plain newlines. A ValueError says why there is none."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        # What Windows editors call ANSI. Names are ASCII, so only prose could be affected.
        text = content.decode("cp1252", errors="replace")
    return re.sub(r"\r\n?", "\n", text)
