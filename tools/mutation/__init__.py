"""Mutation testing of the suite: ``python -m tools.mutation [FILE ...] [--listed]``.

Each mutant is a whole copy of the reference under another name, run as a backend. The oracle that
judges it stays intact, as it would for a vendor's fault.
"""
