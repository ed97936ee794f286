"""The Numba backend against its peers: ``python -m benchmarks``."""
