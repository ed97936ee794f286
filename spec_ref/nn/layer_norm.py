"""Norms of each sample."""

__all__: list[str] = []
