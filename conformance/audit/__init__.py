"""Judging each call that a whole network makes, on the inputs that the backend itself gave it."""
