"""Options that several commands share."""

from __future__ import annotations

from collections.abc import Sequence

from conformance import corpus
from conformance.cli import CommandError


def chosen_profiles(names: Sequence[str]) -> list[str]:
    try:
        return corpus.chosen_profiles(names)
    except ValueError as error:
        raise CommandError(f"--profile: {error}") from None
