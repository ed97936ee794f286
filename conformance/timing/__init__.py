"""The performance half of the suite: how a workload is timed and judged. It knows no operator."""
