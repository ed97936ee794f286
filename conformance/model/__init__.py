"""What the specification is made of: pages, layers, clauses, cases and outcomes."""
