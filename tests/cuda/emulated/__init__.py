"""Tests that make the emulator their GPU. ``test_backend.py`` runs them in a new process."""
