"""What is timed: a file for each operator."""
