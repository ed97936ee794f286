"""The plain mathematical functions of each element."""

from __future__ import annotations

import math
from collections.abc import Callable

from spec_ref.core import global_tensors
from spec_ref.core.apply import apply
from spec_ref.core.autograd import is_grad_enabled
from spec_ref.core.creation import zeros_like
from spec_ref.core.tensor import Tensor, require_tensor
from spec_ref.functions.declaring import method, with_gradient
from spec_ref.functions.operands import widened
from spec_ref.kernels.unary import unary

__all__ = [
    "abs",
    "acos",
    "ceil",
    "ceil_",
    "cos",
    "erf",
    "erfinv",
    "erfinv_",
    "exp",
    "expm1",
    "floor",
    "floor_",
    "log",
    "log1p",
    "log2",
    "round",
    "round_",
    "rsqrt",
    "sign",
    "sin",
    "sin_",
    "sqrt",
]

Function = Callable[[Tensor], Tensor]
Gradient = Callable[[Tensor, Tensor], Tensor]


def as_floating(x: Tensor) -> Tensor:
    """Integers and truth values become float32."""
    return x if require_tensor(x, "x").is_floating_point() else x.float()


def _applied(name: str, x: Tensor, gradient: Gradient | None) -> Tensor:
    """``gradient(dy, x)`` gives ``dx``. A step function has None, and a gradient of 0."""
    if x.is_global:
        return global_tensors.elementwise(lambda piece: _applied(name, piece, gradient), x)
    y = apply(unary, x, name)
    if gradient is None:
        return with_gradient(name, y, [x], lambda dy: [zeros_like(dy)])
    return with_gradient(name, y, [x], lambda dy, x: [gradient(widened(dy), widened(x))], [x])


def _declared(
    name: str, summary: str, gradient: Gradient | None, of_integers: Function | None = None
) -> Function:
    """The function, which is also made a method, with its form in place."""

    def function(x: Tensor) -> Tensor:
        if of_integers and not require_tensor(x, "x").is_floating_point():
            return of_integers(x)
        return _applied(name, as_floating(x), gradient)

    def in_place(x: Tensor) -> Tensor:
        if not (require_tensor(x, "x").is_floating_point() or of_integers):
            raise RuntimeError(f"{name}_ gives floats, which a tensor of {x.dtype} cannot hold")
        # The backward pass reads the values that are about to be overwritten.
        is_read = gradient is not None and x.requires_grad and is_grad_enabled()
        return x.copy_(function(x.clone() if is_read else x))

    integers = "keep their dtype" if of_integers else "give float32"
    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{summary} Integers {integers}."
    in_place.__name__ = in_place.__qualname__ = f"{name}_"
    in_place.__doc__ = f"Overwrite `x` with ``{name}(x)``, and return it."
    method()(in_place)
    return method()(function)


def _integer_magnitude(x: Tensor) -> Tensor:
    return x.maximum(-x) if x.dtype.numpy.kind == "i" else x.clone()


_ERF_SLOPE = 2 / math.sqrt(math.pi)

exp: Function = _declared("exp", "The exponential.", lambda dy, x: dy * exp(x))
# Frameworks form this gradient from the result, and its allowed error must leave room for that.
expm1: Function = _declared("expm1", "``exp(x) - 1``.", lambda dy, x: dy * (expm1(x) + 1))
log = _declared("log", "The natural logarithm.", lambda dy, x: dy / x)
log1p = _declared("log1p", "``log(1 + x)``.", lambda dy, x: dy / (x + 1))
log2 = _declared("log2", "The logarithm to base 2.", lambda dy, x: dy / (x * math.log(2)))
sqrt: Function = _declared("sqrt", "The square root.", lambda dy, x: dy / (sqrt(x) * 2))
rsqrt: Function = _declared(
    "rsqrt", "``1 / sqrt(x)``.", lambda dy, x: dy * -0.5 * (y := rsqrt(x)) * y * y
)
abs = _declared("abs", "The magnitude.", lambda dy, x: dy * sign(x), _integer_magnitude)
sign: Function = _declared("sign", "-1, 0 or 1. That of NaN is 0.", None)
sin = _declared("sin", "The sine.", lambda dy, x: dy * cos(x))
cos: Function = _declared("cos", "The cosine.", lambda dy, x: -dy * sin(x))
acos = _declared("acos", "The inverse of `cos`.", lambda dy, x: -dy * rsqrt(1 - x * x))
erf = _declared("erf", "The error function.", lambda dy, x: dy * exp(-x * x) * _ERF_SLOPE)
erfinv: Function = _declared(
    "erfinv", "The inverse of `erf`.", lambda dy, x: dy * exp((y := erfinv(x)) * y) / _ERF_SLOPE
)
floor = _declared("floor", "The nearest integer that is not larger.", None, Tensor.clone)
ceil = _declared("ceil", "The nearest integer that is not smaller.", None, Tensor.clone)
round = _declared("round", "The nearest integer, and at a tie the even one.", None, Tensor.clone)

method("__abs__")(abs)
ceil_, erfinv_, floor_, round_, sin_ = (
    vars(Tensor)[name] for name in ("ceil_", "erfinv_", "floor_", "round_", "sin_")
)
