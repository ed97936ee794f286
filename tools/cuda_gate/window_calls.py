"""The counted calls of the window kernels. What cuBLAS does is not counted."""

import math
from functools import partial

from spec_ref import nn
from tools.cuda_gate.calls import Call, layer, nbytes

MOST_MOVED = 1.25
INDEX_BYTES = 8
SINGLY = (16, 32)
# A call that sets one of these may miss its target.
LIMITS = ("most_moved", "most_instructions", "least_coalescing", "unaligned", "late_loads")


def windows(make, shape, dtype, backward, channels_last):
    is_depthwise = make.func is nn.Conv2d
    channels = dict.fromkeys(("in_channels", "out_channels", "groups"), shape[1])
    module = make(**channels if is_depthwise else {}).to(dtype).cuda()
    run, compulsory = layer(module, backward, shape, dtype, channels_last, is_depthwise)
    if make.func is nn.MaxPool2d:  # Its kernels always give and take the indices.
        compulsory += (compulsory // dtype.numpy.itemsize - math.prod(shape)) * INDEX_BYTES
    return run, compulsory + nbytes(*module.parameters())


def _calls(name, make, shape, few, *directions, **fields):
    """Forward, and perhaps backward. A direction has the fields in which it alone differs."""
    for is_backward, own in zip((False, True), directions, strict=False):
        run = partial(windows, make, backward=is_backward, channels_last=name.startswith("Chan"))
        call = Call(name + ", backward" * is_backward, shape, few, run, MOST_MOVED, 1)
        given = fields | own
        limits = {name: given.pop(name) for name in LIMITS if name in given}
        yield call._replace(by_blocks=True, **given).held_to(**limits)


def _up_to(instructions, launches=1):
    return {"most_instructions": instructions, "most_launches": launches}


def _pooling_calls():
    # Finding a tile and masking its edges take as many instructions in 16 bits as in 32, for half
    # of the bytes. That is the reason for each limit over 8 that has no other.
    stem, halving = partial(nn.MaxPool2d, 3, 2, 1), partial(nn.AvgPool2d, 2)
    yield from _calls("MaxPool 3x3, 112x112", stem, (16, 64, 112, 112), (1, 4), {}, {})
    yield from _calls("MaxPool 3x3, 113x113", stem, (16, 64, 113, 113), (1, 4), _up_to(9), {})
    yield from _calls("AvgPool 2x2", halving, (16, 128, 56, 56), (1, 16), {}, _up_to(10))
    for name, kind, directions in [
        ("MaxPool 3x3 by 1", nn.MaxPool2d, ({}, {})),
        ("AvgPool 3x3 by 1", nn.AvgPool2d, (_up_to(12), _up_to(16.5))),
    ]:
        yield from _calls(name, partial(kind, 3, 1, 1), (32, 192, 28, 28), (1, 36), *directions)

    # The gradient walks through a pixel's windows, which may be any number.
    # In bfloat16 the compiler unpacks a maximum's first tap before it asks for the third.
    for name, make, shape, *directions in [
        ("Channels-last MaxPool 3x3", stem, (16, 64, 112, 112), {"late_loads": 1}, _up_to(11)),
        ("Channels-last AvgPool 2x2", halving, (16, 128, 56, 56), {}, {}),
    ]:
        yield from _calls(name, make, shape, (1,), *directions, is_scaled=True)

    whole, huge = partial(nn.AdaptiveAvgPool2d, 1), (4, 3, 1024, 1024)
    yield from _calls("Global AvgPool 7x7", whole, (64, 2048, 7, 7), (1,), {}, {})
    yield from _calls("Global AvgPool 1024x1024", whole, huge, (4, 1, 256), _up_to(8, 3), {})


def _copying_calls():
    mirror, zeros = partial(nn.ReflectionPad2d, 4), partial(nn.ZeroPad2d, 1)
    yield from _calls("ReflectionPad", mirror, (4, 32, 256, 256), (1, 4), {}, _up_to(8, 3))
    yield from _calls("ZeroPad", zeros, (16, 64, 56, 56), (1, 8), {}, {})
    # The source of each element is worked out, and loaded, by itself.
    unfold, fold = partial(nn.Unfold, 3, padding=1), partial(nn.Fold, 56, 3, padding=1)
    yield from _calls("Unfold 3x3", unfold, (16, 64, 56, 56), (1, 8), _up_to(10))
    # A thread adds one place in each of eight planes, so no access is a pack.
    yield from _calls("Fold 3x3", fold, (16, 576, 3136), (1, 72), _up_to(12), unaligned=SINGLY)


def _depthwise_calls():
    # In 16 bits the multiply-adds alone are a quarter of an instruction a byte for each tap, and a
    # third backward. The gradient has more launches, for the weight's and the bias's sums.
    for taps, stride, shape, few, forward, backward in [
        (3, 1, (32, 144, 56, 56), (8, 8), 10, 11.5),
        (3, 1, (32, 576, 14, 14), (2, 144), 10, 17),
        (3, 2, (32, 96, 112, 112), (16, 2), 8, 8),
        (5, 1, (32, 240, 28, 28), (8, 18), 20, 24),
        (5, 2, (32, 144, 56, 56), (8, 8), 17, 12),
        (7, 1, (32, 96, 56, 56), (16, 4), 28, 33.5),
    ]:
        name = f"Depthwise {taps}x{taps}{' by 2' * (stride - 1)}, {shape[2]}x{shape[3]}"
        make = partial(nn.Conv2d, kernel_size=taps, stride=stride, padding=taps // 2)
        yield from _calls(
            name, make, shape, few, _up_to(forward), _up_to(backward, 5), is_scaled=True
        )
    # Other windows take Fold's kernel. It is bound by its instructions, with a load for each term.
    make = partial(nn.Conv2d, kernel_size=3, padding=2, dilation=2)
    shape, misses = (32, 96, 56, 56), {"most_moved": 1.5} | _up_to(88)
    yield from _calls("Depthwise 3x3, dilated", make, shape, (8, 1), misses, unaligned=SINGLY)


def all_calls():
    yield from (*_pooling_calls(), *_copying_calls(), *_depthwise_calls())
