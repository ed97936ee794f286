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
    yield from _calls("MaxPool 3x3, 112x112", stem, (16, 64, 112, 112), (1, 4), {}, _up_to(9))
    yield from _calls("MaxPool 3x3, 113x113", stem, (16, 64, 113, 113), (1, 4), *[_up_to(9)] * 2)
    yield from _calls("AvgPool 2x2", halving, (16, 128, 56, 56), (1, 16), _up_to(12), _up_to(14))

    # The gradient walks through a pixel's windows, which may be any number, and adds in float64.
    # In bfloat16 the compiler unpacks a maximum's first tap before it asks for the third.
    for name, make, shape, forward, most in [
        ("Channels-last MaxPool 3x3", stem, (16, 64, 112, 112), {"late_loads": 1}, 15),
        ("Channels-last AvgPool 2x2", halving, (16, 128, 56, 56), {}, 11),
    ]:
        yield from _calls(name, make, shape, (1,), forward, _up_to(most), is_scaled=True)

    whole, huge = partial(nn.AdaptiveAvgPool2d, 1), (4, 3, 1024, 1024)
    yield from _calls("Global AvgPool 7x7", whole, (64, 2048, 7, 7), (1,), {}, _up_to(9))
    yield from _calls("Global AvgPool 1024x1024", whole, huge, (1, 1, 256), _up_to(8, 3), _up_to(9))

    # Other windows on contiguous planes have no tiles, and a thread moves single elements.
    sliding, shape = partial(nn.MaxPool2d, 3, 1, 1), (32, 64, 28, 28)
    singly = {"unaligned": SINGLY, "least_coalescing": 0.4, "is_scaled": True}
    yield from _calls("MaxPool 3x3 by 1", sliding, shape, (1,), _up_to(32), _up_to(70), **singly)


def _copying_calls():
    # The source of each element is worked out, and loaded, by itself.
    mirror, zeros = partial(nn.ReflectionPad2d, 4), partial(nn.ZeroPad2d, 1)
    yield from _calls("ReflectionPad", mirror, (4, 32, 256, 256), (1, 1), _up_to(13), _up_to(12, 3))
    yield from _calls("ZeroPad", zeros, (16, 64, 56, 56), (1, 8), _up_to(13), _up_to(12))
    unfold, fold = partial(nn.Unfold, 3, padding=1), partial(nn.Fold, 56, 3, padding=1)
    yield from _calls("Unfold 3x3", unfold, (16, 64, 56, 56), (1, 8), _up_to(10))
    # A thread adds one place in each of eight planes, so no access is a pack.
    yield from _calls("Fold 3x3", fold, (16, 576, 3136), (1, 72), _up_to(12), unaligned=SINGLY)


def _depthwise_calls():
    # In 16 bits the multiply-adds alone are 2 instructions a byte, and 3 backward. The gradient
    # has three more launches, for the weight's and the bias's few sums.
    for name, stride, shape, few, forward, backward in [
        ("Depthwise 3x3, 56x56", 1, (32, 144, 56, 56), (4, 8), 13, 17),
        ("Depthwise 3x3, 14x14", 1, (32, 576, 14, 14), (4, 72), 13, 17),
        ("Depthwise 3x3 by 2, 112x112", 2, (32, 96, 112, 112), (4, 2), 8, 16),
    ]:
        make = partial(nn.Conv2d, kernel_size=3, stride=stride, padding=1)
        yield from _calls(
            name, make, shape, few, _up_to(forward), _up_to(backward, 5), is_scaled=True
        )
    # Larger windows take Fold's kernel. It is bound by its instructions, with a load for each term.
    make, misses = partial(nn.Conv2d, kernel_size=7, padding=3), {"most_moved": 1.7} | _up_to(420)
    yield from _calls("Depthwise 7x7", make, (32, 96, 56, 56), (8, 1), misses, unaligned=SINGLY)


def all_calls():
    yield from (*_pooling_calls(), *_copying_calls(), *_depthwise_calls())
