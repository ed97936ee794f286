"""Linear."""

__all__: list[str] = []
