"""Generators and random tensors. `conformance.clauses.sampling` specifies them by properties."""

from conformance.model.layer_spec import LayerSpec

for _path in (
    *("Generator", "manual_seed", "rand", "randn", "randn_like", "randint"),
    *("randperm", "normal", "bernoulli", "Tensor.uniform_", "Tensor.normal_", "Tensor.bernoulli_"),
):
    _chapter = _path.lower().replace(".", "-").strip("_").replace("_", "-")
    LayerSpec(path=_path, profile="tensor", is_module=False, chapter=_chapter)
