"""The layer families and whole networks, raced against PyTorch on one device."""
