"""What the page and the XML both call a case's result."""

from __future__ import annotations

from typing import Any

ORIGINS = {"backend": "waived", "erratum": "erratum", "0.9.0": "0.9.0"}


def status_label(case: dict[str, Any]) -> str:
    """Its status, with known failures told apart by whose they are."""
    known = case["known_failure"]
    return ORIGINS[known["origin"]] if known else case["status"]
