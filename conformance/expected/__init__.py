"""For each operator: the oracle's unrounded result, with the error that a backend is allowed."""
