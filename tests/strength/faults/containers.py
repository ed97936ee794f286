"""Faults of the containers."""

from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


@caught_by("container.names-after-delete")
class GapAfterDelete(nn.ModuleList):
    """del leaves a gap in the numbers."""

    def _renumber(self, modules):
        pass


@caught_by("container.contents")
class RepeatsSkipped(nn.Sequential):
    """Iterating passes over a child that is there twice."""

    def __iter__(self):
        return self.children()


@caught_by("container.chain")
class HooksSkipped(nn.Sequential):
    """It calls each child's forward, so no hook runs."""

    def forward(self, input):
        for module in self:
            input = module.forward(input)
        return input


@caught_by("container.insert")
class InsertAppends(nn.ModuleList):
    """insert adds at the end."""

    def insert(self, index, module):
        self.append(module)


@caught_by("container.update")
class KeysSorted(nn.ModuleDict):
    """update sorts the keys."""

    def update(self, modules):
        super().update(sorted(modules.items()) if type(modules) is dict else modules)


@caught_by("container.as-child")
class NeverConverted(nn.ParameterList):
    """A conversion passes over its parameters."""

    def _apply(self, fn):
        return self


@caught_by("container.compute-backward")
class WeightGradientDoubled(OracleKernels):
    """The gradient of a convolution's weight is added twice."""

    def convolution_backward(self, *arguments):
        dx, dweight, dbias = super().convolution_backward(*arguments)
        return dx, 2 * dweight, dbias


@caught_by("parameter.leaf", path="nn.Parameter")
class CopiesItsData(nn.Parameter):
    """A Parameter has a copy of its data."""

    def __init__(self, data, requires_grad=True):
        super().__init__(data.detach().clone(), requires_grad)
