"""``flow.nn.init``."""

__all__: list[str] = []
