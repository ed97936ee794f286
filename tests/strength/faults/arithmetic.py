"""Faults of arithmetic, reductions and matrix products."""

import numpy as np

import spec_ref
from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.matmuls import in_tf32, running_sum
from tests.strength.faults import caught_by


@caught_by("linear.precision")
class Tf32OnLargeMatrices(OracleKernels):
    """It cuts float32 operands to TF32 once the sums are long and the matrices wide."""

    def matmul(self, x, other, *rest):
        if x.dtype == np.float32 and min(x.shape[1:]) >= 64 and x.size > 2**16:
            x, other = in_tf32(x), in_tf32(other)
        return super().matmul(x, other, *rest)


@caught_by("linear.sweep-options")
class Tf32(OracleKernels):
    """It cuts float32 operands to TF32 without declaring it."""

    def matmul(self, x, other, *rest):
        if x.dtype == np.float32:
            x, other = in_tf32(x), in_tf32(other)
        return super().matmul(x, other, *rest)


@caught_by("linear.precision")
class ProductsSummedIn16Bits(OracleKernels):
    """It keeps the running sum of a 16-bit product in 16 bits."""

    def matmul(self, x, other, bias, transpose_x, transpose_other):
        if x.itemsize != 2 or bias is not None or transpose_x or not transpose_other:
            return super().matmul(x, other, bias, transpose_x, transpose_other)
        return running_sum(x[0], other[0].T, x.dtype)[None]


@caught_by("matmul.sweep-options")
class FirstMatrixForAll(OracleKernels):
    """It takes the right operand's first matrix for the whole batch."""

    def matmul(self, x, other, *rest):
        return super().matmul(x, other[:1], *rest)


@caught_by("matmul.sweep-sizes")
class FewMatricesIn16Bits(OracleKernels):
    """Its 16-bit products have room for a batch of 1,024 matrices."""

    def matmul(self, x, *rest):
        y = super().matmul(x, *rest)
        if x.itemsize == 2:
            y[1024:] = 0
        return y


@caught_by("linear.sweep-sizes")
class LastTermsDropped(OracleKernels):
    """A long sum leaves out the terms past its last whole block of 32."""

    def matmul(self, x, other, bias, transpose_x, transpose_other):
        if not transpose_x and (depth := x.shape[2]) > 32:
            x = x * (np.arange(depth) < depth // 32 * 32)
        return super().matmul(x, other, bias, transpose_x, transpose_other)


@caught_by("div.sweep-options")
class BroadcastByRepeating(OracleKernels):
    """It broadcasts by repeating an operand's elements, which is right only for leading axes."""

    def binary(self, x, other, function):
        shape = np.broadcast_shapes(x.shape, other.shape)
        return super().binary(np.resize(x, shape), np.resize(other, shape), function)


@caught_by("comparison.integers")
class IntegersComparedAsFloats(OracleKernels):
    """It converts integers to float64 to compare them."""

    def binary(self, x, other, function):
        if function in ("equal", "less"):
            x, other = x.astype(np.float64), other.astype(np.float64)
        return super().binary(x, other, function)


@caught_by("arithmetic.integers")
class IntegerQuotientTruncated(OracleKernels):
    """It divides integers as C does."""

    def binary(self, x, other, function):
        is_hit = function == "floor_divide" and x.dtype.kind == "i"
        return super().binary(x, other, "trunc_divide" if is_hit else function)


@caught_by("pow.worked")
class PowerByLogarithm(OracleKernels):
    """A power is the exponential of a logarithm, even for a negative base."""

    def binary(self, x, other, function):
        if function == "pow":
            x = np.where(x < 0, np.nan, x).astype(x.dtype)
        return super().binary(x, other, function)


@caught_by("arithmetic.nan")
class MaximumDropsNan(OracleKernels):
    """Its maximum is C's fmax."""

    def binary(self, x, other, function):
        return super().binary(x, other, "fmax" if function == "maximum" else function)


@caught_by("where.sweep-specials")
class SelectsByMultiplying(OracleKernels):
    """It weighs both operands by the condition, so an infinity that is not chosen gives NaN."""

    def select(self, x, other, condition):
        with np.errstate(invalid="ignore"):
            return np.array(x * condition + other * ~condition, x.dtype, order="C")


@caught_by("amax.sweep-specials")
class MaximumStartsFromZero(OracleKernels):
    """Its running maximum starts from 0."""

    def reduce(self, x, function, count):
        return super().reduce(np.maximum(x, 0) if function == "max" else x, function, count)


@caught_by("argmax.sweep-specials")
class LastOfEqualPlaces(OracleKernels):
    """Of equal elements it gives the last."""

    def reduce(self, x, function, count):
        if function != "argmax":
            return super().reduce(x, function, count)
        return x.shape[1] - 1 - super().reduce(x[:, ::-1], function, count)


@caught_by("topk.sweep-sizes")
class RanksOnly32(OracleKernels):
    """It has room to rank 32 values of a line, and repeats the last."""

    def reduce(self, x, function, count):
        y = super().reduce(x, function, count)
        if function.startswith("arg"):
            y[:, 32:] = y[:, 31:32]
        return y


@caught_by("add.sweep-views")
class AddIgnoresStrides(OracleKernels):
    """Its plumbing reads a permuted operand in the order of its memory."""

    def add(self, left, right):
        return super().add(left.ravel("K").reshape(left.shape), right)


@caught_by("mean.sweep-specials", path="mean")
def mean_summed_in_16_bits(x, **options):
    """The sum of a mean is stored in the input's dtype, where it overflows."""
    total = spec_ref.sum(x, **options)
    return total / (x.numel() // total.numel())


@caught_by("var.sweep-specials", path="var")
def variance_in_one_pass(x, unbiased=True, **options):
    """The variance is the mean square less the squared mean."""
    wide = x.float()
    spread = (wide * wide).mean(**options) - wide.mean(**options).square()
    count = x.numel() // spread.numel()
    return (spread * (count / (count - unbiased))).to(x.dtype)


@caught_by("arithmetic.wide-numbers", path="mul")
def number_rounded_first(x, other):
    """A Python number is rounded to the tensor's dtype before use."""
    return x * (spec_ref.tensor(other, dtype=x.dtype) if isinstance(other, float) else other)


@caught_by("linear.initial-state")
class ScaledByOutputs(nn.Linear):
    """The first weights are scaled by the number of outputs."""

    def reset_parameters(self):
        super().reset_parameters()
        self.weight.data.mul_((self.out_features / max(self.in_features, 1)) ** 0.5)
