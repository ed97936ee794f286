"""Tensor, and the functions of the namespace itself."""

from conformance.model.layer_spec import LayerSpec

LayerSpec(path="", is_module=False)
LayerSpec(path="Tensor", is_module=False)
