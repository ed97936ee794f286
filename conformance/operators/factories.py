"""The functions that make tensors. Their clauses are written by hand."""

from conformance.model.layer_spec import LayerSpec

TYPED = {
    "BoolTensor": "bool",
    "ByteTensor": "uint8",
    "CharTensor": "int8",
    "IntTensor": "int32",
    "LongTensor": "int64",
    "HalfTensor": "float16",
    "FloatTensor": "float32",
    "DoubleTensor": "float64",
}
LIKE = ("full_like", "zeros_like", "ones_like")

for _name in (
    "arange",
    "linspace",
    "full",
    "empty",
    "eye",
    "as_tensor",
    "from_numpy",
    *LIKE,
    *TYPED,
):
    LayerSpec(path=_name, profile="tensor", is_module=False)
