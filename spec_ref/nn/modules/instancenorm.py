"""The base of the instance norms, for ``isinstance``."""

from spec_ref.nn.instance_norm import _InstanceNorm

__all__ = ["_InstanceNorm"]
