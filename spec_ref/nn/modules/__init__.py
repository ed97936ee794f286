"""``flow.nn.modules``: the names that real models take from OneFlow's own files."""

from spec_ref.nn.module import Module
from spec_ref.nn.modules import batchnorm, instancenorm, utils

__all__ = ["Module", "batchnorm", "instancenorm", "utils"]
