"""Views, and functions that join and split tensors."""

__all__: list[str] = []
