"""Reading a text file however an editor saved it."""

from __future__ import annotations

from pathlib import Path

from spec_ref.limits import Limit

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read(path: Path, limit: Limit) -> str:
    """A ValueError says that it is too long, or is not text."""
    import charset_normalizer  # A run that is given no file does not load it.

    limit.check(size := path.stat().st_size, str(path))
    with path.open("rb") as file:
        content = file.read() if size else file.read(limit.most + 1)  # A pipe has no size.
    if len(content) > limit.most:
        raise limit.error(cause=str(path))
    # With no sample to score (chunk_size=0), the first encoding that decodes every byte wins.
    # Scores would take valid UTF-8 with many symbols for cp1252, and reject short files.
    text = charset_normalizer.from_bytes(
        content, steps=1, chunk_size=0, cp_isolation=ENCODINGS, preemptive_behaviour=False
    ).best()
    if text is None:
        raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return str(text)
