"""Faults of the initialisers, the optimisers and gradient clipping."""

import math

import spec_ref as flow
from spec_ref import optim
from spec_ref.nn import init, utils
from tests.strength.faults import caught_by


@caught_by("init.truncated", path="nn.init.trunc_normal_")
def clamps(tensor, mean=0.0, std=1.0, a=-2.0, b=2.0):
    """It clamps normal values."""
    return init.normal_(tensor, mean, std).clamp_(a, b)


@caught_by("init.truncated", path="nn.init.trunc_normal_")
def bounds_in_deviations(tensor, mean=0.0, std=1.0, a=-2.0, b=2.0):
    """It takes the bounds for numbers of deviations."""
    return init.trunc_normal_(tensor, mean, std, mean + a * std, mean + b * std)


@caught_by("init.kaiming", path="nn.init.kaiming_normal_")
def mode_ignored(tensor, mode=None, **options):
    """It always takes the fan in."""
    return init.kaiming_normal_(tensor, **options)


@caught_by("init.xavier", path="nn.init.xavier_uniform_")
def bound_is_deviation(tensor, gain=1.0, **options):
    """It takes the deviation for the bound."""
    return init.xavier_uniform_(tensor, gain / math.sqrt(3), **options)


@caught_by("init.normal", path="nn.init.normal_")
def a_little_wide(tensor, mean=0.0, std=1.0):
    """Its deviation is too large by a tenth."""
    return init.normal_(tensor, mean, 1.1 * std)


@caught_by("init.orthogonal", path="nn.init.orthogonal_")
def signs_of_qr(tensor, gain=1.0):
    """Its first element is always negative, as QR leaves it."""
    init.orthogonal_(tensor, gain)
    return tensor.mul_(-math.copysign(1, tensor.numpy().flat[0]))


@caught_by("init.constants", path="nn.init.zeros_")
def times_zero(tensor):
    """It multiplies the old values by 0."""
    return tensor.mul_(0)


def with_settings(base, **changes):
    """An optimiser that steps as if each group had these settings."""

    class Changed(base):
        def _plan(self, group):
            return super()._plan(group | changes)

    return Changed


@caught_by("sgd.steps", path="optim.SGD")
class NesterovIgnored(with_settings(optim.SGD, nesterov=False)):
    """It ignores nesterov."""


@caught_by("sgd.worked", path="optim.SGD")
class DampeningIgnored(with_settings(optim.SGD, dampening=0)):
    """It ignores dampening."""


@caught_by("sgd.steps", path="optim.SGD")
class DecayOutsideMomentum(optim.SGD):
    """The decay stays out of the momentum's buffer."""

    def _next(self, value, gradient, moments, step):
        decayed = value * (1 + step.rate * step.weight_decay)
        return super()._next(decayed, gradient, moments, step._replace(weight_decay=0))


@caught_by("adam.steps", path="optim.Adam")
class NoBiasCorrection(with_settings(optim.Adam, do_bias_correction=False)):
    """It has no bias correction."""


@caught_by("adam.steps", path="optim.AdamW")
class AmsgradForgets(optim.AdamW):
    """With amsgrad, it keeps the largest v but divides by the latest."""

    def _next(self, value, gradient, moments, step):
        if moments[2] is not None:
            super()._next(value, gradient, [*(m.clone() for m in moments[:2]), moments[2]], step)
        return super()._next(value, gradient, [*moments[:2], None], step)


class OtherDivisor(optim.Adam):
    def _next(self, value, gradient, moments, step):
        super()._next(value, gradient, moments, step)
        mean, square = (moment.double() for moment in moments[:2])
        return value - step.rate * mean / self.divisor(square, step.root_scale**-2, step.eps)


@caught_by("adam.steps", path="optim.Adam")
class EpsUnderRoot(OtherDivisor):
    """It adds eps before it takes the root."""

    def divisor(self, square, correction, eps):
        return (square / correction + eps).sqrt()


@caught_by("adam.steps", path="optim.Adam")
class EpsCorrected(OtherDivisor):
    """It adds eps before the bias correction."""

    def divisor(self, square, correction, eps):
        return (square.sqrt() + eps) / math.sqrt(correction)


@caught_by("adam.steps", path="optim.Adam")
class AdamDecouples(optim.AdamW):
    """Adam's decay is AdamW's."""


@caught_by("adamw.worked-decay", path="optim.AdamW")
class AdamWCouples(optim.Adam):
    """AdamW's decay is Adam's."""


@caught_by("adam.steps", path="optim.AdamW")
class DecaysNewValue(optim.AdamW):
    """It decays the value after the step."""

    def _next(self, value, gradient, moments, step):
        stepped = super()._next(value, gradient, moments, step._replace(shrinkage=0))
        return stepped * (1 - step.shrinkage)


@caught_by("optimizer.groups", path="optim.SGD")
class RateCached(optim.SGD):
    """It reads each group's lr only once."""

    def _plan(self, group):
        rate = vars(group).setdefault("rate", group["lr"])
        return super()._plan(group | {"lr": rate})


@caught_by("optimizer.resume", path="optim.Adam")
class StepsNotLoaded(optim.Adam):
    """Loading a state starts the count of steps again."""

    def load_state_dict(self, state_dict):
        super().load_state_dict(state_dict)
        self.state["step"] = 0


@caught_by("optimizer.untouched", path="optim.AdamW")
class IdleDecays(optim.AdamW):
    """It takes a missing gradient for zeros."""

    def step(self, closure=None):
        for parameter in self._parameters():
            if parameter.grad is None:
                parameter.grad = flow.zeros_like(parameter)
        return super().step(closure)


@caught_by("clip-grad.norm", path="nn.utils.clip_grad_norm_")
def clips_each_alone(parameters, max_norm, norm_type=2.0):
    """It clips each gradient by its own norm."""
    norms = [utils.clip_grad_norm_(parameter, max_norm, norm_type) for parameter in parameters]
    return flow.stack(norms).norm(norm_type)


@caught_by("clip-grad.norm", path="nn.utils.clip_grad_norm_")
def scales_up(parameters, max_norm, norm_type=2.0):
    """It brings a small norm up to max_norm too."""
    parameters = list(parameters)
    norm = utils.clip_grad_norm_(parameters, math.inf, norm_type)
    for parameter in parameters:
        parameter.grad.mul_(max_norm / (norm + 1e-6))
    return norm


@caught_by("clip-grad.value", path="nn.utils.clip_grad_value_")
def only_from_above(parameters, clip_value):
    """It leaves negative elements alone."""
    for parameter in parameters:
        parameter.grad.clamp_(max=clip_value)


@caught_by("weight-norm.follows", path="nn.utils.weight_norm")
def weight_set_once(module, name="weight", dim=0):
    """The weight is found once, and not before each call."""
    utils.weight_norm(module, name, dim)._forward_pre_hooks.clear()
    return module


@caught_by("weight-norm.worked-backward", path="nn.utils.weight_norm")
def norm_detached(module, name="weight", dim=0):
    """No gradient passes through the norm of v."""
    (hook,) = utils.weight_norm(module, name, dim)._forward_pre_hooks.values()
    hook.lengths = lambda v, lengths=hook.lengths: lengths(v).detach()
    return module


@caught_by("weight-norm.removal", path="nn.utils.remove_weight_norm")
def keeps_stale_weight(module, name="weight"):
    """It keeps the weight of the last call, and not that which g and v give now."""
    stale = getattr(module, name).detach().clone()
    getattr(utils.remove_weight_norm(module, name), name).data.copy_(stale)
    return module
