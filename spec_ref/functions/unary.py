"""Functions of each element."""

__all__: list[str] = []
