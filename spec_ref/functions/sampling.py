"""Generators and random tensors."""

__all__: list[str] = []
