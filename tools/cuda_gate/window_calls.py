"""The counted calls of the window kernels. What cuBLAS does is not counted."""

import math
from functools import partial

from spec_ref import nn
from tools.cuda_gate.calls import Call, layer, nbytes

MOST_MOVED = 1.25
INDEX_BYTES = 8


def windows(make, shape, dtype, backward, channels_last):
    is_depthwise = make.func is nn.Conv2d
    channels = dict.fromkeys(("in_channels", "out_channels", "groups"), shape[1])
    module = make(**channels if is_depthwise else {}).to(dtype).cuda()
    run, compulsory = layer(module, backward, shape, dtype, channels_last, is_depthwise)
    if make.func is nn.MaxPool2d:  # Its kernels always give and take the indices.
        compulsory += (compulsory // dtype.numpy.itemsize - math.prod(shape)) * INDEX_BYTES
    return run, compulsory + nbytes(*module.parameters())


def _both(name, make, shape, few, forward=None, backward=None):
    """`forward` and `backward` are the fields in which each direction differs from the targets."""
    for is_backward, own in ((False, forward), (True, backward)):
        call = partial(windows, make, backward=is_backward, channels_last=name.startswith("Chan"))
        title = name + ", backward" * is_backward
        yield Call(title, shape, few, call, MOST_MOVED, 1, by_blocks=True)._replace(**own or {})


def _depthwise(taps, stride=1):
    return partial(nn.Conv2d, kernel_size=taps, stride=stride, padding=taps // 2)


def all_calls():
    stem, halving = partial(nn.MaxPool2d, 3, 2, 1), partial(nn.AvgPool2d, 2)
    scaled = {"is_scaled": True}
    whole = partial(nn.AdaptiveAvgPool2d, 1)
    yield from _both("MaxPool 3x3, 112x112", stem, (16, 64, 112, 112), (1, 4))
    yield from _both("MaxPool 3x3, 113x113", stem, (16, 64, 113, 113), (1, 4))
    yield from _both("AvgPool 2x2, 56x56", halving, (16, 128, 56, 56), (1, 16))
    yield from _both("Channels-last MaxPool 3x3", stem, (16, 64, 112, 112), (1,), scaled, scaled)
    yield from _both("Channels-last AvgPool 2x2", halving, (16, 128, 56, 56), (1,), scaled, scaled)
    yield from _both("Global AvgPool 7x7", whole, (64, 2048, 7, 7), (1,))
    yield from _both(
        "Global AvgPool 1024x1024", whole, (1, 3, 1024, 1024), (1, 1, 256), {"most_launches": 3}
    )
    yield from _both(
        "ReflectionPad 4",
        partial(nn.ReflectionPad2d, 4),
        (4, 32, 256, 256),
        (1, 1),
        {},
        {"most_launches": 3},
    )
    yield from _both("ZeroPad 1", partial(nn.ZeroPad2d, 1), (16, 64, 56, 56), (1, 8))
    yield from _both("Unfold 3x3", partial(nn.Unfold, 3, padding=1), (16, 64, 56, 56), (1, 8))
    many = {"most_launches": 5, "is_scaled": True}
    yield from _both("Depthwise 3x3, 56x56", _depthwise(3), (32, 144, 56, 56), (4, 8), {}, many)
    yield from _both("Depthwise 3x3, 14x14", _depthwise(3), (32, 576, 14, 14), (4, 72), {}, many)
    yield from _both(
        "Depthwise 3x3 by 2, 112x112", _depthwise(3, 2), (32, 96, 112, 112), (4, 2), {}, many
    )
