"""What the page and the XML both say of a case."""

from __future__ import annotations

import re
from typing import Any

# XML cannot hold these even as references, and a browser would drop or misread them.
UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff\ufffe\uffff]")
ORIGINS = {"backend": "waived", "erratum": "erratum", "0.9.0": "0.9.0"}


def printable(text: str) -> str:
    return UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def standing(case: dict[str, Any]) -> str:
    """Its status, with known failures told apart by whose they are."""
    known = case["known_failure"]
    return ORIGINS[known["origin"]] if known else case["status"]
