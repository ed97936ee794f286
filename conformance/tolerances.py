"""The parts of an allowed error and the comparison, for a vendor's own tests."""

from conformance.numerics.tolerances import Expected, compare, storage, summation, unit

__all__ = ["Expected", "compare", "storage", "summation", "unit"]
