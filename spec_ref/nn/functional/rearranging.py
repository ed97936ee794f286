"""Moving elements between axes."""

__all__: list[str] = []
