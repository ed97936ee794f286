"""Changes in place, autograd's controls and Tensor's conversions, which have only clauses."""

from conformance.model.layer_spec import LayerSpec

for _path in ("Tensor.copy_", "Tensor.type", "Tensor.new_zeros", "autograd.grad", "enable_grad"):
    LayerSpec(path=_path, profile="tensor", is_module=False)
