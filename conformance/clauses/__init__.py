"""The specification. Every module here is imported, and its clauses join the corpus."""
