"""Tests that need PyTorch and CuPy. The tox environment cuda runs them."""
