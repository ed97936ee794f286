"""What weight_norm and remove_weight_norm do to a module."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.loss import unless_refused
from conformance.clauses.module_trees import plain
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import equal, holds, same
from conformance.numerics.tolerances import Expected

clause = Chapter("weight-norm", ["utils"], vectors=False)

WEIGHT = [[3, 4], [0, 12]]


def _close(values: Any) -> Expected:
    return Expected(values, 1e-6 * np.abs(values))


def _weighted(kit: Kit, name: str = "weight", values: Any = WEIGHT) -> Any:
    """Its forward returns that parameter. It has a bias too."""
    module = plain(kit, forward=lambda self: getattr(self, name) * 1)
    setattr(module, name, kit.nn.Parameter(kit.tensor(values)))
    module.bias = kit.nn.Parameter(kit.tensor([1]))
    return module


@clause(
    "parameters",
    "weight_norm",
    cases={
        "rows": params(options={}, g=[[5], [12]]),
        "columns": params(options={"name": "table", "dim": 1}, g=[[3, 160**0.5]]),
        "whole": params(options={"dim": None}, g=13),
        "minus-one": params(options={"dim": -1}, g=13),
    },
)
def parameters(kit: Kit, options: dict[str, Any], g: Any) -> None:
    """It returns the module, in which name_g and name_v follow the other parameters and replace
    the named one. They start as its norms and its values, so the weight keeps its values. A dim of
    -1 means None."""
    name = options.get("name", "weight")
    module = _weighted(kit, name)
    same(kit.run(kit.cls.weight_norm, module, **options), module)
    equal(list(module.state_dict()), ["bias", f"{name}_g", f"{name}_v"])
    holds(all(p.requires_grad for p in module.parameters()), "parameters that require gradients")
    kit.expect(getattr(module, f"{name}_g"), _close(g))
    kit.expect(getattr(module, f"{name}_v"), WEIGHT)
    kit.expect(getattr(module, name), _close(WEIGHT))


@clause("middle-axis", "weight_norm")
def middle_axis(kit: Kit) -> None:
    """The slices may lie along a middle axis, or else there is an exception."""
    module = _weighted(kit, values=[[[3, 0], [1, 1]], [[0, 4], [1, 1]]])
    with unless_refused():
        kit.expect(kit.run(kit.cls.weight_norm, module, dim=1).weight_g, _close([[[5], [2]]]))


@clause("follows", "weight_norm")
def follows(kit: Kit) -> None:
    """Each call finds the weight anew, so it follows an optimiser's step or a loaded state."""
    module = kit.cls.weight_norm(_weighted(kit))
    kit.expect(kit.run(module), _close(WEIGHT))
    kit.assign(module.weight_g, [[10], [-3]])
    kit.expect(kit.run(module), _close([[6, 8], [0, -3]]))
    module.load_state_dict(
        kit.cls.weight_norm(_weighted(kit, values=[[1, 0], [2, 0]])).state_dict()
    )
    kit.expect(kit.run(module.eval()), _close([[1, 0], [2, 0]]))


@clause("removal", "remove_weight_norm")
def removal(kit: Kit) -> None:
    """It returns the module, whose weight is one parameter again. That has the values which g and
    v give now, and no call sets it any more. Another weight keeps its norm."""
    module = kit.cls.weight_norm(kit.cls.weight_norm(_weighted(kit), "bias", None))
    kit.assign(module.weight_g, [[10], [-3]])
    same(kit.run(kit.cls.remove_weight_norm, module), module)
    equal(list(module.state_dict()), ["bias_g", "bias_v", "weight"])
    holds(module.weight.requires_grad and module.weight.is_leaf, "a weight that can be trained")
    kit.expect(module.weight, _close([[6, 8], [0, -3]]))
    kit.assign(module.weight, WEIGHT)
    kit.expect(kit.run(module), WEIGHT)


@clause("refusals", "weight_norm", "remove_weight_norm")
def refusals(kit: Kit) -> None:
    """A second norm on one weight is a RuntimeError. To remove one that is not there is a
    ValueError. Both name the weight."""
    module = kit.cls.weight_norm(_weighted(kit, "table"), "table")
    if kit.member == "weight_norm":
        with kit.raises(RuntimeError, naming=("table",)):
            kit.run(kit.cls.weight_norm, module, "table")
    else:
        with kit.raises(ValueError, naming=("bias",)):
            kit.run(kit.cls.remove_weight_norm, module, "bias")
