from dataclasses import replace

import numpy as np

import spec_ref as flow
from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


class OtherInput(OracleKernels):
    def observe(self, x, *rest):
        return super().observe(self.changed(x.ravel()), *rest)


class OtherObservation(nn.MovingAverageMinMaxObserver):
    def _observation(self):
        return self.changed(super()._observation())


class OwnZeroPoint(OracleKernels):
    def observe(self, x, step, high, low, observation):
        scale, zero_point = super().observe(x, step, high, low, observation)
        if observation.rule == "affine":
            with np.errstate(all="ignore"):
                zero_point = self.zero_point(zero_point, -low / scale, observation.bits)
        return scale, zero_point


@caught_by("observer.affine-range")
class RangeHoldsZero(OtherInput):
    """The affine range is widened to hold 0."""

    def changed(self, x):
        return np.append(x, x.dtype.type(0))


@caught_by("observer.nan")
class NanPassedOver(OtherInput):
    """A NaN is passed over, as by fmax."""

    def changed(self, x):
        return x[~np.isnan(x)]


@caught_by("observer.whole-input")
class RaggedTailLost(OtherInput):
    """Of over 65,536 values, those after the last multiple of four are not read."""

    def changed(self, x):
        return x[: x.size // 4 * 4] if x.size > 65536 else x


@caught_by("observer.symmetric")
class AbsoluteOfMaximum(OracleKernels):
    """The symmetric scheme follows abs(max(x))."""

    def observe(self, x, step, high, low, observation):
        x = x.max(keepdims=True) if observation.rule == "symmetric" else x
        return super().observe(x, step, high, low, observation)


@caught_by("observer.constant-input")
class DividesByZeroScale(OwnZeroPoint):
    """A constant input gives a zero point that is not finite."""

    def zero_point(self, right, steps, bits):
        return np.where(np.isfinite(steps), right, steps)


@caught_by("observer.zero-point-ties")
class TiesToEven(OwnZeroPoint):
    """The zero point rounds ties to even."""

    def zero_point(self, right, steps, bits):
        return np.rint(steps)


@caught_by("observer.affine-range")
class ZeroPointClamped(OwnZeroPoint):
    """The zero point is clamped to the quantised range."""

    def zero_point(self, right, steps, bits):
        return right.clip(0, 2**bits - 1)


@caught_by("observer.stop-step")
class StopsEarly(OtherObservation):
    """The last step does not update."""

    def changed(self, observation):
        return replace(observation, last_step=observation.last_step - 1)


@caught_by("observer.stop-step")
class NarrowStep(OracleKernels):
    """The step is read as int32."""

    def observe(self, x, step, *rest):
        return super().observe(x, step.astype(np.int32), *rest)


@caught_by("observer.eval")
class UpdatesInEval(OtherObservation):
    """Eval mode updates the state."""

    def changed(self, observation):
        return replace(observation, training=True)


@caught_by("observer.moving-average")
class MomentumInHalf(OtherObservation):
    """The momentum is rounded to float16."""

    def changed(self, observation):
        return replace(observation, momentum=float(np.float16(observation.momentum)))


@caught_by("observer.cambricon")
class CambriconEightBits(OtherObservation):
    """The cambricon formula ignores the bit count."""

    def changed(self, observation):
        return replace(observation, bits=8) if observation.rule == "cambricon" else observation


@caught_by("observer.zero-is-fresh")
class HiddenFirstCall(nn.MovingAverageMinMaxObserver):
    """A flag outside the state marks the first call, so loaded state is thrown away."""

    started = False

    def forward(self, input, current_train_step):
        if not self.started:
            self.reset_running_stats()
            self.started = True
        return super().forward(input, current_train_step)


@caught_by("module.load")
class LoadsOntoSourceDevice(nn.MovingAverageMinMaxObserver):
    """Loading leaves the state on the device that it came from."""

    shows_off_the_cpu = True

    def _load_from_state_dict(self, state_dict, prefix, *rest):
        super()._load_from_state_dict(state_dict, prefix, *rest)
        for name in ("moving_max", "moving_min"):
            if isinstance(source := state_dict.get(prefix + name), flow.Tensor):
                buffer = getattr(self, name)
                buffer.data = buffer.to(source.device)
