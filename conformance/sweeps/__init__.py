"""The clauses and cases that are generated from each layer's declaration."""
