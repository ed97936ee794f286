"""The counted calls of the row kernels."""

from functools import partial

import numpy as np

import spec_ref as flow
from tools.cuda_gate.calls import Call, layer, nbytes, ones

ODD, HALF_PACKS = (16, 32), (16,)

# The calls that miss a target, with limits just above their counts.
MISSES = {
    # In 16 bits, these are counted with a slot that they leave empty, and with both forms of their
    # sums.
    "LayerNorm of 768": {"most_instructions": 9.5},
    "LayerNorm of 192": {"most_instructions": 9.5},
    "Batch norm 14x14": {"most_instructions": 9},
    "Group norm 28x28": {"most_instructions": 9},
    "Group norm 56x56": {"most_instructions": 9},
    # A share for each class about doubles the work, and the forward pass has few bytes for it.
    "Cross-entropy of 1,000, smoothed": {"most_instructions": 13},
    "Cross-entropy of 1,000 probabilities": {"most_instructions": 9.5},
    "Cross-entropy of 1,000 probabilities, backward": {"most_instructions": 9.5},
    # Single elements each need an address and a test. A 7x7 plane also starts within a sector.
    "Softmax of 21 planes": {"most_instructions": 11.5, "unaligned": ODD},
    "Softmax of 21 planes, backward": {"unaligned": ODD},
    "Cross-entropy of 21 planes": {"most_instructions": 21.5, "unaligned": ODD},
    "Cross-entropy of 21 planes, backward": {"most_instructions": 13.5, "unaligned": ODD},
    "Batch norm 7x7": {"most_instructions": 18.5, "least_coalescing": 0.55},
    "Batch norm 7x7, backward": {"most_instructions": 14.5, "least_coalescing": 0.55},
    # A block's registers hold 160 KB, and the rest of two such rows is read again.
    "LogSoftmax of 32,000, backward": {"most_moved": 1.25},
    "LogSoftmax of 50,257, backward": {"most_moved": 1.4},
    # No block holds these groups, so they are read twice, as a batch norm's channels are.
    "Group norm 64x64": {"most_moved": 1.52},
    "Group norm 64x64, backward": {"most_moved": 1.68},
    "Channels-last group norm 64x64": {"most_moved": 1.56},
    "Channels-last group norm 64x64, backward": {"most_moved": 1.71},
    # The blocks' partial sums tip these over in 16 bits.
    "RMSNorm of 4,096, backward": {"most_moved": 1.11},
    "Channels-last batch norm 7x7, backward": {"most_moved": 1.71},
}


def softmax(shape, dtype, backward, cls=flow.nn.Softmax):
    return layer(cls(1), backward, shape, dtype, False, saved_inputs=1)


def cross_entropy(shape, dtype, backward, probabilities=False, **options):
    # The gate reads a call's first kernel, and a mean's gradient starts with a tiny one.
    module = flow.nn.CrossEntropyLoss(reduction="sum" if backward else "mean", **options)
    if probabilities:
        target = ones(shape, dtype)
    else:
        classes = np.random.default_rng(0).integers(shape[1], size=(shape[0], *shape[2:]))
        target = flow.tensor(classes, device="cuda")

    module.forward = partial(module.forward, target=target)
    call, compulsory = layer(module, backward, shape, dtype, False, saved_inputs=1)
    return call, compulsory + nbytes(target)


def norm(make, shape, dtype, backward, channels_last=False, training=True):
    module = make(shape[1]).to(dtype).cuda().train(training)
    return layer(module, backward, shape, dtype, channels_last, saved_inputs=1)


def uncounted(cls, channels):
    """A batch norm whose launches are all its own: none adds 1 to the number of batches."""
    module = cls(channels)
    module.num_batches_tracked = None
    return module


def groups_of(size, channels):
    return flow.nn.GroupNorm(channels // size, channels)


def _both_ways(name, shape, few, make, moved, launches, unaligned=(), **rest):
    for backward, suffix in enumerate(("", ", backward")):
        one_way = partial(make, backward=bool(backward))
        yield Call(name + suffix, shape, few, one_way, moved, launches[backward], unaligned, **rest)


def _softmax_calls():
    logarithm = partial(softmax, cls=flow.nn.LogSoftmax)
    for name, shape, few, make, unaligned in [
        ("Softmax of 197", (75_648, 197), (128,), softmax, ODD),
        ("Softmax of 1,024", (12_288, 1024), (16,), softmax, ()),
        ("LogSoftmax of 32,000", (256, 32_000), (1,), logarithm, ()),
        ("LogSoftmax of 50,257", (256, 50_257), (2,), logarithm, ()),
        ("Softmax of 21 planes", (8, 21, 128, 128), (1, 21, 8), softmax, ()),
    ]:
        yield from _both_ways(name, shape, few, make, 1.1, (1, 1), unaligned)


def _cross_entropy_calls():
    for name, shape, few, options, unaligned in [
        ("1,000, smoothed", (2048, 1000), (32,), {"label_smoothing": 0.1}, ()),
        ("1,000 probabilities", (2048, 1000), (32,), {"probabilities": True}, ()),
        ("32,000", (256, 32_000), (1,), {}, ()),
        ("50,257", (256, 50_257), (2,), {}, ()),
        ("21 planes", (8, 21, 128, 128), (1, 21, 8), {}, ()),
    ]:
        make = partial(cross_entropy, **options)
        yield from _both_ways(f"Cross-entropy of {name}", shape, few, make, 1.1, (2, 1), unaligned)


def _layer_norm_calls():
    for cls, shape, few in [
        (flow.nn.LayerNorm, (6304, 768), (95,)),
        (flow.nn.LayerNorm, (25_216, 192), (382,)),
        (flow.nn.RMSNorm, (8192, 4096), (124,)),
    ]:
        name, make = f"{cls.__name__} of {shape[1]:,}", partial(norm, cls)
        yield from _both_ways(name, shape, few, make, 1.1, (1, 2), is_scaled=True, by_blocks=True)


def _batch_norm_calls():
    training = partial(norm, partial(uncounted, flow.nn.BatchNorm2d))
    for name, shape, few, launches, unaligned in [
        ("Batch norm 56x56", (32, 64, 56, 56), (12, 1), 3, ()),
        ("Batch norm 14x14", (32, 256, 14, 14), (32, 4), 1, HALF_PACKS),
        ("Batch norm 7x7", (32, 512, 7, 7), (32, 4), 1, ODD),
        ("Channels-last batch norm 56x56", (32, 64, 56, 56), (4, 32), 3, ()),
        ("Channels-last batch norm 7x7", (32, 960, 7, 7), (32, 64), 3, ()),
    ]:
        make = partial(training, channels_last=name.startswith("Channels"))
        yield from _both_ways(name, shape, few, make, 1.7, (launches, launches), unaligned)
        if "56x56" in name:
            frozen = partial(make, backward=False, training=False)
            yield Call(f"{name}, eval", shape, few, frozen, 1.1, 1)
    make = partial(norm, partial(uncounted, flow.nn.BatchNorm1d))
    yield from _both_ways("Batch norm of rows", (4096, 1024), (4096, 32), make, 1.7, (3, 3))


def _group_norm_calls():
    for name, shape, few, group, moved, launches in [
        ("Group norm 28x28", (32, 512, 28, 28), (1, 32), 16, 1.1, (1, 2)),
        ("Group norm 56x56", (32, 64, 56, 56), (1, 4), 2, 1.1, (1, 2)),
        ("Group norm 64x64", (4, 320, 64, 64), (1, 10), 10, 1.1, (3, 4)),
        ("Channels-last group norm 64x64", (4, 320, 64, 64), (1, 160), 10, 1.1, (3, 4)),
    ]:
        make = partial(norm, partial(groups_of, group), channels_last=name.startswith("Channels"))
        yield from _both_ways(name, shape, few, make, moved, launches)


def all_calls():
    norms = (*_layer_norm_calls(), *_batch_norm_calls(), *_group_norm_calls())
    for call in (*_softmax_calls(), *_cross_entropy_calls(), *norms):
        yield call.held_to(**MISSES.get(call.name, {}))
