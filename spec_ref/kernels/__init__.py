"""The oracle: each operator as plain NumPy, and the protocol that other devices implement."""
