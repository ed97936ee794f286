"""``flow.nn.modules``."""

__all__: list[str] = []
