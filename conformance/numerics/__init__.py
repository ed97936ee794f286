"""Allowed errors, memory layouts and comparisons. Nothing here knows a case or an operator."""
