"""Unfold and Fold."""

__all__: list[str] = []
