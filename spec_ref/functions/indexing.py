"""Indexing by tensors and masks."""

__all__: list[str] = []
