"""``flow.optim``."""

__all__: list[str] = []
