"""Faults of activations, convolutions, batch norms and losses."""


