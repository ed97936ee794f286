"""The conformance suite: ``pytest conformance --backend=NAME``."""
