"""The functions that give truth values. Their clauses are in `conformance.clauses.comparisons`."""

from conformance.model.layer_spec import LayerSpec
from spec_ref.kernels.arithmetic import binary

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
LOGIC = ("logical_and", "logical_or", "logical_xor", "logical_not")
PREDICATES = ("isnan", "isinf", "isfinite")

for _name in (*COMPARISONS, *LOGIC, *PREDICATES, "isclose", "equal", "any", "all"):
    LayerSpec(path=_name, profile="tensor", is_module=False, operator=binary, brief=True)
