"""``flow.optim``. A step is composed of arithmetic on each parameter's own device."""

from spec_ref.optim.adam import Adam, AdamW
from spec_ref.optim.optimizer import Optimizer
from spec_ref.optim.sgd import SGD

__all__ = ["SGD", "Adam", "AdamW", "Optimizer"]
