"""``flow.nn.utils``."""

__all__: list[str] = []
