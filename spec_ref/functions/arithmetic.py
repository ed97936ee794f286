"""Functions of two tensors, element by element."""

__all__: list[str] = []
