"""The activations that are one ONNX operator, or a few."""

from __future__ import annotations

import math
from collections.abc import Callable

from spec_ref import UnsupportedOperator
from spec_ref_onnxruntime.graph import Value, op

# Each takes x, alpha and beta.
GRAPHS: dict[str, Callable[[Value, float, float], Value]] = {
    "leaky_relu": lambda x, a, b: op("LeakyRelu", x, alpha=a),
    "square_relu": lambda x, a, b: (y := op("Relu", x)) * y,
    "threshold": lambda x, a, b: op("Where", op("LessOrEqual", x, a), b, x),
    "hardtanh": lambda x, a, b: op("Clip", x, a, b),
    "hardshrink": lambda x, a, b: op("Where", op("LessOrEqual", op("Abs", x), a), 0, x),
    "softshrink": lambda x, a, b: x - op("Clip", x, -a, a),
    "hardsigmoid": lambda x, a, b: op("HardSigmoid", x, alpha=1 / 6, beta=0.5),
    "hardswish": lambda x, a, b: op("HardSwish", x),
    "elu": lambda x, a, b: op("Elu", x, alpha=a),
    "celu": lambda x, a, b: op("Celu", x, alpha=a),
    "selu": lambda x, a, b: op("Selu", x),
    "sigmoid": lambda x, a, b: op("Sigmoid", x),
    "tanh": lambda x, a, b: op("Tanh", x),
    "softsign": lambda x, a, b: op("Softsign", x),
    "softplus": lambda x, a, b: op("Where", op("Greater", x * a, b), x, op("Softplus", x * a) / a),
    "logsigmoid": lambda x, a, b: op("Neg", op("Softplus", op("Neg", x))),
    "silu": lambda x, a, b: x * op("Sigmoid", x),
    "quick_gelu": lambda x, a, b: x * op("Sigmoid", x * 1.702),
    "gelu": lambda x, a, b: x * 0.5 * (op("Erf", x / 2**0.5) + 1),
    "gelu_tanh": lambda x, a, b: (
        x * 0.5 * (op("Tanh", (x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1)
    ),
    "mish": lambda x, a, b: op("Mish", x),
}


def activated(x: Value, function: str, alpha: float, beta: float) -> Value:
    if function not in GRAPHS:
        raise UnsupportedOperator(f"the ONNX Runtime backend has no graph for {function}")
    return GRAPHS[function](x.widened(), alpha, beta).cast(x.dtype)
