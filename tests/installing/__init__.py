"""Tests that install the project anew. The tox environment install runs them."""
