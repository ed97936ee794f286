"""Matrix products."""

from __future__ import annotations

import math
from collections.abc import Sequence

from spec_ref.core import dtypes, global_tensors
from spec_ref.core.apply import apply
from spec_ref.core.operations import Result
from spec_ref.core.tape import record
from spec_ref.core.tensor import Tensor, require_tensor, require_together
from spec_ref.core.values import Values, broadcast_shape
from spec_ref.functions.declaring import method
from spec_ref.functions.operands import reshaped_result, widened
from spec_ref.kernels import matmul as kernels

__all__ = ["addmm", "bmm", "matmul", "mm"]


def _transposed(x: Tensor) -> Tensor:
    return x.permute([*range(x.ndim - 2), x.ndim - 1, x.ndim - 2])


def _turned(stack: Values) -> Values:
    return stack.permute((0, 2, 1))


def _kernel_product(a: Values, b: Values, bias: Tensor | None = None) -> Values:
    """Of two stacks of matrices. One that is stored transposed is passed as it is, with a flag."""
    flags = [not x.is_contiguous and _turned(x).is_contiguous for x in (a, b)]
    stored = [Tensor._of(_turned(x) if flag else x) for x, flag in zip((a, b), flags, strict=True)]
    return apply(kernels.matmul, *stored, bias, *flags)._values


def _stack(x: Values, shape: tuple[int, int, int]) -> Values:
    """A view if there is one that the kernel takes. Otherwise one copy serves both passes."""
    stack = x.regrouped(shape)
    return stack if stack.is_contiguous or _turned(stack).is_contiguous else stack.clone()


def _product_like(x: Values, left: Values, right: Values) -> Values:
    """In the layout of `x`, so that a weight's gradient needs no transposing copy."""
    if x.is_contiguous:
        return _kernel_product(left, right)
    return _turned(_kernel_product(_turned(right), _turned(left)))


def _stacked_product(
    a: Tensor, b: Tensor, bias: Tensor | None, sizes: Sequence[int], shape: Sequence[int]
) -> Tensor:
    """It is one step on the tape, since a network's time on the host goes by their number.

    Args:
        sizes: how many matrices the operands are taken as; and their rows, depth and columns.
        shape: the result's.
    """
    count, rows, depth, columns = sizes
    left, right = (
        _stack(a._values, (count, rows, depth)),
        _stack(b._values, (count, depth, columns)),
    )
    a_shape, b_shape = a._values.shape, b._values.shape
    needs_a, needs_b, needs_bias = (x is not None and x.requires_grad for x in (a, b, bias))

    def backward(dy: Values) -> list[Values | None]:
        dy = _stack(dy, (count, rows, columns))
        return [
            _product_like(left, dy, _turned(right)).regrouped(a_shape) if needs_a else None,
            _product_like(right, _turned(left), dy).regrouped(b_shape) if needs_b else None,
            dy.sum((0, 1)).reshape((columns,)) if needs_bias else None,
        ]

    y = _kernel_product(left, right, bias).reshape(shape)
    return record(Result("matmul", y, backward, reads=(left, right), allocates=True), a, b, bias)


def _repeated(x: Tensor, batch: Sequence[int]) -> Tensor:
    """`x` broadcast to these leading axes."""
    if math.prod(x.shape[:-2]) == math.prod(batch):
        return x
    return x * Tensor._of(Values.full((*batch, 1, 1), 1, x.dtype, x.device))


def _local_product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    left, right = a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b
    (*left_batch, rows, depth), (*right_batch, _, columns) = left.shape, right.shape
    batch = broadcast_shape(tuple(left_batch), tuple(right_batch)) if right_batch else left_batch
    shape, count = [*batch, *[rows] * (a.ndim > 1), *[columns] * (b.ndim > 1)], math.prod(batch)
    if bias is not None and depth == 0:
        return _local_product(a, b) + bias
    # A matrix that the whole batch shares is not repeated: the batch becomes more rows.
    if math.prod(right_batch) == 1:
        return _stacked_product(left, right, bias, (1, count * rows, depth, columns), shape)
    if math.prod(left_batch) == 1:
        y = _transposed(_local_product(_transposed(right), _transposed(left)))
        return reshaped_result(y, shape)
    left, right = _repeated(left, batch), _repeated(right, batch)
    return _stacked_product(left, right, bias, (count, rows, depth, columns), shape)


def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """``a @ b + bias``. With a bias, `b` is a matrix, and `bias` has an entry for each column."""
    require_together(input=a, other=b, bias=bias)
    if a.dtype is not b.dtype:
        raise RuntimeError(f"input is {a.dtype} but other is {b.dtype}; convert one with .to()")
    if a.dtype is dtypes.bool_ or not a.dtype.is_numeric:
        raise RuntimeError(f"cannot multiply matrices of {a.dtype}")
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-2 if b.ndim > 1 else 0]:
        raise RuntimeError(
            f"cannot multiply matrices of shapes {tuple(a.shape)} and {tuple(b.shape)}"
        )
    if not a.is_global:
        return _local_product(a, b, bias)
    if a.ndim >= 2 and (b.ndim <= 2 or b.ndim < a.ndim):
        return global_tensors.batchwise(_local_product, a, shared=(b, bias))
    if a.ndim == b.ndim > 2 and a.shape[0] == b.shape[0]:
        return global_tensors.batchwise(_local_product, a, b)
    return global_tensors.gathered(_local_product, a, b, *([] if bias is None else [bias]))


@method("matmul", "__matmul__")
def matmul(
    input: Tensor,
    other: Tensor,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
) -> Tensor:
    """`alpha` times the products of the matrices in the last two axes. The others broadcast.

    A vector is a row on the left and a column on the right, and the result lacks that axis.
    """
    a, b = require_tensor(input, "input"), require_tensor(other, "other")
    a = _transposed(a) if transpose_a and a.ndim > 1 else a
    b = _transposed(b) if transpose_b and b.ndim > 1 else b
    if alpha == 1 or a.dtype is not b.dtype:
        return product(a, b)
    return (product(widened(a), widened(b)) * alpha).to(a.dtype)


def _require_axes(ndim: int, **operands: Tensor) -> None:
    for name, tensor in operands.items():
        if require_tensor(tensor, name).ndim != ndim:
            raise RuntimeError(f"{name} must have {ndim} axes, got shape {tuple(tensor.shape)}")


@method()
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    _require_axes(2, input=input, mat2=mat2)
    return product(input, mat2)


@method()
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long stacks of matrices."""
    _require_axes(3, input=input, mat2=mat2)
    if len(input) != len(mat2):
        raise RuntimeError(f"input has {len(input)} matrices, but mat2 has {len(mat2)}")
    return product(input, mat2)


@method()
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, alpha: float = 1, beta: float = 1) -> Tensor:
    """``beta * input + alpha * (mat1 @ mat2)``. `input` broadcasts to the product's shape."""
    _require_axes(2, mat1=mat1, mat2=mat2)
    shape, own = (len(mat1), mat2.shape[1]), tuple(require_tensor(input, "input").shape)
    if broadcast_shape(own, shape) != shape:
        raise RuntimeError(f"input of shape {own} does not broadcast to the product's, {shape}")
    if not input.dtype is mat1.dtype is mat2.dtype:
        raise RuntimeError(f"the dtypes differ: {input.dtype}, {mat1.dtype} and {mat2.dtype}")
    if alpha == beta == 1 and own == shape[1:]:
        return product(mat1, mat2, input)
    total = widened(input) * beta + product(widened(mat1), widened(mat2)) * alpha
    return total.to(input.dtype) if input.is_floating_point() else total
