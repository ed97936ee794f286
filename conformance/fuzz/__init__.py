"""Looking for faults beyond the fixed corpus, with programs that Hypothesis draws and shrinks."""
