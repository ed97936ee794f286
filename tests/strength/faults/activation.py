"""Faults of the activations, of softmax and of the plain functions."""

import numpy as np

from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


@caught_by("relu.worked-backward")
class SlopeAtZero(nn.ReLU):
    """ReLU's gradient at 0 is 1."""

    def forward(self, x):
        return x * (super().forward(x.detach()) == x).to(x.dtype)


@caught_by("relu.sweep-specials")
class NanRectified(OracleKernels):
    """ReLU turns NaN into 0, as fmax does."""

    def relu(self, x):
        return np.asarray(np.fmax(x, 0))


@caught_by("relu.sweep-channels-last")
class RectifiedInMemoryOrder(OracleKernels):
    """ReLU declares channels-last, but gives its results in the order of the input's memory."""

    channels_last = ("relu",)

    def relu(self, x):
        return super().relu(x.ravel("K").reshape(x.shape))


@caught_by("activation.in-place")
class NeverInPlace(nn.ReLU):
    """inplace=True is ignored."""

    def forward(self, x):
        return nn.ReLU()(x)


@caught_by("activation.in-place-part")
class TailOverwrittenTwice(OracleKernels):
    """A long row's last vector overlaps the one before, which in place is changed again."""

    def activation(self, x, *settings, out=None):
        y = super().activation(x, *settings)
        if out is x and x.size > 64:
            overlap = slice(x.size - 8, x.size // 8 * 8)
            y.flat[overlap] = super().activation(y.flat[overlap], *settings)
        return y


@caught_by("activation.in-place-backward")
class SlopeAtTheResult(nn.SiLU):
    """In place, the gradient is taken at the overwritten values."""

    def forward(self, x):
        y = nn.SiLU()(x)
        if self.inplace:
            x.data.copy_(y.detach())
        return y


class Replacing(OracleKernels):
    """One function is computed in float32 or wider by `formula`."""

    function = ""

    @np.errstate(all="ignore")
    def _replaced(self, x, *parameters):
        wide = x.astype(np.promote_types(x.dtype, "f4"))
        return np.asarray(self.formula(wide, *parameters), x.dtype)

    def activation(self, x, function, alpha, beta):
        if function == self.function:
            return self._replaced(x, alpha, beta)
        return super().activation(x, function, alpha, beta)

    def unary(self, x, function):
        return self._replaced(x) if function == self.function else super().unary(x, function)


@caught_by("gelu.sweep-options")
class TanhFormForExactGelu(Replacing):
    """GELU's tanh form stands in for the exact one."""

    function = "gelu"

    def formula(self, x, *_):
        return OracleKernels().activation(x, "gelu_tanh", 0, 0)


@caught_by("gelu.sweep-options")
class ExactGeluForTanhForm(Replacing):
    """The exact GELU stands in for its tanh form."""

    function = "gelu_tanh"

    def formula(self, x, *_):
        return OracleKernels().activation(x, "gelu", 0, 0)


@caught_by("tanh.sweep-specials")
class TanhOverflows(Replacing):
    """Tanh is a ratio of exponentials, which is NaN in the tail."""

    function = "tanh"

    def formula(self, x, *_):
        return (np.exp(2 * x) - 1) / (np.exp(2 * x) + 1)


@caught_by("silu.sweep-specials")
class GateNeverShuts(Replacing):
    """SiLU's gate is clamped at -18, so a large negative input leaks through."""

    function = "silu"

    def formula(self, x, *_):
        return x / (1 + np.exp(-np.maximum(x, -18)))


@caught_by("hardsigmoid.worked")
class OtherHardsigmoid(Replacing):
    """Hardsigmoid has ONNX's default slope of 0.2."""

    function = "hardsigmoid"

    def formula(self, x, *_):
        return np.clip(0.2 * x + 0.5, 0, 1)


@caught_by("leakyrelu.sweep-options")
class LeakyReluByMaximum(Replacing):
    """LeakyReLU is max(x, alpha * x), which is wrong for a slope above 1."""

    function = "leaky_relu"

    def formula(self, x, alpha, _):
        return np.maximum(x, alpha * x)


@caught_by("softplus.worked")
class ThresholdIgnoresBeta(Replacing):
    """Softplus compares x, and not beta * x, with its threshold."""

    function = "softplus"

    def formula(self, x, beta, threshold):
        return np.where(x > threshold, x, np.logaddexp(0, beta * x) / beta)


@caught_by("activation.other-dtypes")
class SigmoidInFloat32(Replacing):
    """A float64 sigmoid is computed in float32."""

    function = "sigmoid"

    def formula(self, x, *_):
        return 1 / (1 + np.exp(-x.astype(np.float32)))


@caught_by("round.worked")
class TiesAwayFromZero(Replacing):
    """round takes a tie away from 0, as C's does."""

    function = "round"

    def formula(self, x):
        return np.copysign(np.floor(np.abs(x) + 0.5), x)


@caught_by("floor.sweep-specials")
class FloorThroughInt32(Replacing):
    """floor goes by way of an int32."""

    function = "floor"

    def formula(self, x):
        return np.floor(x).astype(np.int32)


@caught_by("rsqrt.sweep-options")
class EstimatedRsqrt(Replacing):
    """rsqrt is the hardware's 14-bit estimate."""

    function = "rsqrt"

    def formula(self, x):
        fraction, power = np.frexp(1 / np.sqrt(x))
        return np.ldexp(np.rint(fraction * 2**14), power - 14)


@caught_by("softmax.sweep-specials")
class MaximumNotTakenOff(OracleKernels):
    """Softmax exponentiates its input as it is."""

    @np.errstate(all="ignore")
    def softmax(self, x, log):
        powers = np.exp(x.astype(np.promote_types(x.dtype, "f4")))
        return super().softmax(np.log(powers), log).astype(x.dtype)


@caught_by("softmax.sweep-specials")
class MaximumStartsAtZero(OracleKernels):
    """A row's running maximum starts at 0, so a row far below that underflows."""

    @np.errstate(all="ignore")
    def softmax(self, x, log):
        lost = x.max(1, keepdims=True) < -104
        return np.where(lost, np.nan, super().softmax(x, log)).astype(x.dtype)


@caught_by("log-softmax.worked")
class LogarithmOfSoftmax(OracleKernels):
    """LogSoftmax is the logarithm of a softmax that has underflowed."""

    @np.errstate(all="ignore")
    def softmax(self, x, log):
        y = super().softmax(x, False)
        return np.log(y) if log else y


@caught_by("softmax.any-axis")
class LastAxisByDefault(nn.Softmax):
    """Without dim, Softmax takes the last axis."""

    def forward(self, x):
        return x.softmax(-1 if self.dim is None else self.dim)


@caught_by("glu.worked")
class HalvesSwapped(nn.GLU):
    """GLU's first half is the gate."""

    def forward(self, input):
        gates, values = input.chunk(2, self.dim)
        return values * gates.sigmoid()
