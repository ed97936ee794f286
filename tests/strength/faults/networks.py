"""Faults that show only in a whole network."""

import spec_ref
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


@caught_by("network.inference")
class WrongAtOneShape(OracleKernels):
    """A convolution from 4 to 8 channels with a stride of 2 is off by 1 part in 10,000."""

    def convolution(self, x, weight, bias, windows, groups):
        y = super().convolution(x, weight, bias, windows, groups)
        if weight.shape[:2] == (8, 4) and windows[0].stride == 2 and y.dtype == "float32":
            y *= 1.0001
        return y


@caught_by("network.inference", path="clamp")
def clamp_open_below(x, low, high):
    """Between the modules, clamp ignores its lower end."""
    return spec_ref.clamp(x, max=high)


@caught_by("network.training-backward", path="bmm")
def bmm_with_one_gradient(x, other):
    """Between the modules, bmm gives its second operand no gradient."""
    return spec_ref.bmm(x, other.detach())


@caught_by("network.training-backward", path="optim.Adam")
class ForgetfulAdam(spec_ref.optim.Adam):
    """Adam starts afresh at each step."""

    def step(self):
        group = self.param_groups[0]
        spec_ref.optim.Adam(group["params"], lr=group["lr"]).step()
