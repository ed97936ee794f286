"""Dtypes, devices, tensors and autograd. Nothing here knows a layer."""
