"""Each of these is in one class's inherited method alone."""

from collections import OrderedDict

import spec_ref as flow
from spec_ref.nn import CropMirrorNormalize as Crop
from spec_ref.nn import InstanceNorm2d as Norm
from spec_ref.nn import MovingAverageMinMaxObserver as Observer
from spec_ref.nn import OFRecordReader as Reader
from spec_ref.nn import Upsample
from tests.strength.faults import caught_by


@caught_by("member.signature")
class RenamedArgument(Crop):
    """train calls its argument flag."""

    def train(self, flag=True):
        return super().train(flag)


@caught_by("module.train")
class TrainStaysShallow(Reader):
    """train does not reach the children."""

    def train(self, mode=True):
        self.training = mode
        return self


@caught_by("module.eval")
class EvalReturnsNothing(Upsample):
    """eval returns None."""

    def eval(self):
        super().eval()


@caught_by("module.call-order")
class HooksReversed(Observer):
    """Forward hooks run newest first."""

    def register_forward_hook(self, hook):
        handle = super().register_forward_hook(hook)
        self._forward_hooks.move_to_end(handle.id, last=False)
        return handle


@caught_by("module.pre-hook")
class PreHookAnswerIgnored(Crop):
    """A pre-hook's answer is ignored."""

    def register_forward_pre_hook(self, hook):
        return super().register_forward_pre_hook(lambda *args: [hook(*args), None][1])


@caught_by("module.handle")
class HandleRemovesAll(Upsample):
    """A handle removes every forward hook."""

    def register_forward_hook(self, hook):
        handle = super().register_forward_hook(hook)
        handle.remove = self._forward_hooks.clear
        return handle


@caught_by("module.full-hook-replaces")
class BackwardAnswerIgnored(Norm):
    """A full backward hook's answer is ignored."""

    def register_full_backward_hook(self, hook):
        return super().register_full_backward_hook(lambda *args: [hook(*args), None][1])


@caught_by("module.buffer-persistence")
class AlwaysPersistent(Reader):
    """Every buffer is persistent."""

    def register_buffer(self, name, tensor, persistent=True):
        super().register_buffer(name, tensor)


@caught_by("module.state-dict")
class StateSorted(Norm):
    """A state dict's keys are sorted."""

    def state_dict(self, destination=None, prefix="", keep_vars=False):
        state = super().state_dict(destination, prefix, keep_vars)
        return OrderedDict(sorted(state.items())) if destination is None else state


@caught_by("module.state-dict-arguments")
class KeepVarsIgnored(Observer):
    """state_dict ignores keep_vars."""

    def state_dict(self, destination=None, prefix="", keep_vars=False):
        return super().state_dict(destination, prefix)


@caught_by("module.load-keys")
class NeverStrict(Upsample):
    """load_state_dict is never strict."""

    def load_state_dict(self, state_dict, strict=True):
        return super().load_state_dict(state_dict, False)


@caught_by("module.load")
class LoadSharesMemory(Norm):
    """Loading shares memory with the dict."""

    def load_state_dict(self, state_dict, strict=True):
        keys = super().load_state_dict(state_dict, strict)
        for name, parameter in self.named_parameters():
            parameter.data = state_dict[name].to(parameter)
        return keys


@caught_by("module.cast")
class HalfCastsIntegers(Norm):
    """half casts integer buffers too."""

    def half(self):
        return self._apply(lambda tensor: tensor.half())


@caught_by("module.to")
class ToDropsDtype(Crop):
    """to(device, dtype) drops the dtype."""

    def to(self, *args, **kwargs):
        return super().to(*args[:1], **kwargs)


@caught_by("module.walk-tensors")
class RecurseIgnored(Observer):
    """buffers ignores recurse."""

    def buffers(self, recurse=True):
        yield from super().buffers()


@caught_by("module.walk-children")
class ChildrenRepeated(Reader):
    """children gives a shared child once for each name."""

    def children(self):
        yield from filter(None, self._modules.values())


@caught_by("module.apply")
class ParentsFirst(Upsample):
    """apply visits the parent first."""

    def apply(self, fn):
        fn(self)
        for child in self.children():
            child.apply(fn)
        return self


@caught_by("module.zero-grad")
class GradientsReplaced(Norm):
    """zero_grad makes new gradients instead of zeroing the old."""

    def zero_grad(self, set_to_none=False):
        for parameter in self.parameters():
            if parameter.grad is not None:
                parameter.grad = None if set_to_none else flow.zeros_like(parameter)


@caught_by("module.copy")
class CopyForgetsMode(Observer):
    """A copy is always in training mode."""

    def __setstate__(self, state):
        super().__setstate__(state | {"training": True})


@caught_by("module.identity")
class EqualByText(Upsample):
    """Modules that print alike are equal."""

    __hash__ = Upsample.__hash__

    def __eq__(self, other):
        return repr(self) == repr(other)


@caught_by("module.to-global")
class SbpIgnored(Crop):
    """to_global always broadcasts."""

    def to_global(self, placement=None, sbp=None):
        return super().to_global(placement, sbp and flow.sbp.broadcast)
