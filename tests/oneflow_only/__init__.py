"""Tests that need real OneFlow. The tox environment oneflow runs them."""
