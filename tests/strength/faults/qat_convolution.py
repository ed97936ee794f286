"""Faults of the convolutions for quantisation-aware training."""

from spec_ref import nn
from tests.strength.faults import caught_by


@caught_by("qat-conv1d.worked")
class WeightNotQuantised(nn.QatConv1d):
    """Only the input is quantised."""

    def forward(self, x):
        x = self.fake_quantizer(x, *self.input_min_max_observer(x, self.current_train_step))
        return self._conv_forward(x, self.weight, self.bias)


@caught_by("qat-conv2d.worked")
class CountsItsSteps(nn.QatConv2d):
    """Each call adds 1 to current_train_step, so the range soon stops moving."""

    def forward(self, x):
        y = super().forward(x)
        self.current_train_step += 1
        return y


@caught_by("qat-conv2d.sweep-options")
class OneScaleForAllFilters(nn.QatConv2d):
    """It ignores weight_quant_per_layer."""

    def __init__(self, *arguments, weight_quant_per_layer=True, **options):
        super().__init__(*arguments, **options)


@caught_by("qat-conv3d.worked")
class ObservesInEval(nn.QatConv3d):
    """The input's range moves in eval mode too."""

    def forward(self, x):
        self.input_min_max_observer.train()
        return super().forward(x)
