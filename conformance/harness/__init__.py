"""What a check works with, and running one case on one backend."""
