"""Identity, Flatten and PixelShuffle."""

__all__: list[str] = []
