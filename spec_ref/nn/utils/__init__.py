"""``flow.nn.utils``."""

from spec_ref.nn.utils import rnn
from spec_ref.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_
from spec_ref.nn.utils.weight_norm import remove_weight_norm, weight_norm

__all__ = ["clip_grad_norm_", "clip_grad_value_", "remove_weight_norm", "rnn", "weight_norm"]
