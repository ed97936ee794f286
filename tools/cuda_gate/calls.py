"""The calls that are counted: the benchmark workloads, and other paths through the kernels."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import spec_ref as flow
from tools.cuda_gate.counted import LEAST_COALESCING


class Call(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """On a GPU."""
    few: tuple[int, ...]
    """The leading lengths for the emulator."""
    make: Callable
    """From a shape and a dtype, it gives the call to count, and its compulsory bytes."""
    most_moved: float
    most_launches: int
    unaligned: tuple[int, ...] = ()
    """The bits of the dtypes in which its rows do not start on 16 bytes."""
    most_instructions: int | None = 8
    """For each compulsory byte. At a copy's speed an H100 has time for 11, and an H200 for 8."""
    least_coalescing: float = LEAST_COALESCING
    is_scaled: bool = False
    """Whether its bands depend on the size of the device, so that the emulator's is scaled too."""
    by_blocks: bool = False
    """Whether the bytes that a block reads more than once count once, as its cache holds them."""
    main: str = ""
    """The kernel whose last launch has its blocks and code judged; by default the first launch."""
    streams: tuple[str, ...] = ()
    """That launch's pointers to whole tensors, if its `Access` names some that are small here."""
    late_loads: int = 0
    """So many loads of its main loop may be issued after the first is used."""
    target: "Call | None" = None
    """If it misses a target, the same call with the limits that it ought to meet."""

    def held_to(self, **limits):
        """For a call that misses a target. The page says so, and `limits` stop it getting worse."""
        return self._replace(target=self, **limits) if limits else self


def ones(shape, dtype, channels_last=False):
    if channels_last:
        return ones((shape[0], *shape[2:], shape[1]), dtype).permute(
            0, -1, *range(1, len(shape) - 1)
        )
    return flow.ones(shape, dtype=dtype, device="cuda")


def nbytes(*tensors):
    return sum(tensor.numel() * tensor.dtype.numpy.itemsize for tensor in tensors)


def layer(module, backward, shape, dtype, channels_last, saved_inputs=0):
    x = ones(shape, dtype, channels_last).requires_grad_(backward)
    y = module(x)
    if not backward:
        return lambda: module(x), nbytes(x, y)
    dy = ones(y.shape, dtype, channels_last)

    def gradient():
        x.grad = None
        module.zero_grad(set_to_none=True)
        y.backward(dy, retain_graph=True)

    return gradient, nbytes(x, dy) + saved_inputs * nbytes(x)


def norm(shape, dtype, backward=False, training=True, channels_last=False, **options):
    module = flow.nn.InstanceNorm2d(shape[1], **options).to(dtype).cuda().train(training)
    return layer(module, backward, shape, dtype, channels_last, saved_inputs=1)


def resample(shape, dtype, backward=False, channels_last=False, **options):
    return layer(flow.nn.Upsample(**options), backward, shape, dtype, channels_last)


def crop(shape, dtype, **options):
    module = flow.nn.CropMirrorNormalize(crop_h=224, crop_w=224, output_dtype=dtype, **options)
    images = ones(shape, flow.uint8)
    mirror = flow.tensor([n % 2 for n in range(shape[0])], flow.int8, "cuda")
    y = module(images, mirror)
    return lambda: module(images, mirror), y.numel() + nbytes(y)


def observer(shape, dtype):
    module = flow.nn.MovingAverageMinMaxObserver(quantization_scheme="affine").to(dtype).cuda()
    x, step = ones(shape, dtype), flow.tensor([0], device="cuda")
    return lambda: module(x, step), nbytes(x)


def min_max(shape, dtype, per_layer):
    module, x = flow.nn.MinMaxObserver(per_layer_quantization=per_layer), ones(shape, dtype)
    return lambda: module(x), nbytes(x)


def quantizer(shape, dtype, cls, per_slice):
    module, x = cls(quantization_scheme="affine"), ones(shape, dtype)
    scale = ones(shape[:1] if per_slice else (1,), dtype)
    return lambda: module(x, scale, scale), 2 * nbytes(x)


NORM_FORMS = [
    ("", 1, {"affine": True}),
    (", running statistics", 2, {"track_running_stats": True}),
    (", eval", 1, {"track_running_stats": True, "training": False}),
    (", backward", 1, {"backward": True}),
    (", affine backward", 2, {"backward": True, "affine": True}),
]


def _norm_calls():
    for name, shape, few, most, unaligned in [
        ("Norm 128x128", (16, 64, 128, 128), (1, 2), 1.1, ()),
        ("Norm 14x14", (32, 256, 14, 14), (8, 32), 1.1, (16,)),
        ("Norm 1024x1024", (1, 3, 1024, 1024), (1, 1), 1.7, ()),
        ("Channels-last norm 64x64", (8, 64, 64, 64), (1,), 1.7, ()),
        ("Channels-last norm 14x14", (32, 256, 14, 14), (1,), 1.1, ()),
        ("Channels-last norm 512x512, 3 channels", (4, 3, 512, 512), (1, 3, 128), 1.7, ()),
    ]:
        for suffix, launches, options in NORM_FORMS:
            make = partial(norm, channels_last=name.startswith("Channels"), **options)
            yield Call(
                name + suffix, shape, few, make, most, launches if most < 1.7 else 3, unaligned
            )


def _resampling_calls():
    doubled, resized = ((8, 64, 128, 128), (1, 2)), ((8, 32, 171, 171), (1, 2))
    volumes, twice = ((2, 16, 32, 32, 32), (1, 2)), {"scale_factor": 2.0}
    for name, (shape, few), options, unaligned in [
        ("Nearest 2x", doubled, {"mode": "nearest", **twice}, [(), ()]),
        ("Bilinear 2x", doubled, {"mode": "bilinear", **twice}, [(), ()]),
        ("Bicubic 2x", doubled, {"mode": "bicubic", **twice}, [(), ()]),
        (
            "Bilinear 2x, corners",
            doubled,
            {"mode": "bilinear", "align_corners": True, **twice},
            [(), ()],
        ),
        (
            "Bilinear 171 to 300",
            resized,
            {"mode": "bilinear", "size": 300},
            [(16,), (16, 32)],
        ),
        ("Bicubic 171 to 300", resized, {"mode": "bicubic", "size": 300}, [(16,)]),
        ("Nearest 171 to 300", resized, {"mode": "nearest", "size": 300}, [(16,)]),
        ("Trilinear 2x", volumes, {"mode": "trilinear", **twice}, [()]),
        ("Area 128 to 64", doubled, {"mode": "area", "size": 64}, [()]),
    ]:
        for backward, dtypes in enumerate(unaligned):
            make = partial(resample, backward=bool(backward), **options)
            call = Call(name + ", backward" * backward, shape, few, make, 1.25, 1, dtypes)
            # The gradient of bicubic doubling has no kernel of its own.
            if not name.endswith("2x") or call.name == "Bicubic 2x, backward":
                call = call._replace(most_instructions=11 if "Bilinear" in name else None)
            # A warp stores 64 bytes of an odd float16 row, and those mostly lie in three sectors.
            if call.name == "Bilinear 171 to 300, backward":
                call = call.held_to(least_coalescing=0.65)
            yield call


def _channels_last_resampling_calls():
    doubled, resized, twice = (8, 64, 64, 64), (8, 32, 171, 171), {"scale_factor": 2.0}
    for name, shape, options, directions, most in [
        ("nearest 2x", doubled, {"mode": "nearest", **twice}, (0, 1), 8),
        ("bilinear 2x", doubled, {"mode": "bilinear", **twice}, (0, 1), 8),
        ("bicubic 2x", doubled, {"mode": "bicubic", **twice}, (0,), 8),
        ("bicubic 2x", (64, 32, 64, 64), {"mode": "bicubic", **twice}, (1,), None),
        ("bilinear 171 to 300", resized, {"mode": "bilinear", "size": 300}, (0, 1), 11),
        ("bilinear 2x, 3 channels", (64, 3, 128, 128), {"mode": "bilinear", **twice}, (0, 1), 11),
        ("trilinear 2x", (8, 16, 16, 32, 32), {"mode": "trilinear", **twice}, (0,), 8),
        ("area 64 to 32", (32, 64, 64, 64), {"mode": "area", "size": 32}, (0,), None),
    ]:
        for backward in directions:
            make = partial(resample, backward=bool(backward), channels_last=True, **options)
            title = f"Channels-last {name}" + ", backward" * backward
            call = Call(title, shape, (1,), make, 1.25, 1, (), most, is_scaled=True)
            # A block makes one slice, so it shares neither of its two input slices.
            yield call.held_to(most_moved=1.5) if "trilinear" in name else call


def all_calls():
    yield from _norm_calls()
    for call in (*_resampling_calls(), *_channels_last_resampling_calls()):
        yield call._replace(by_blocks=True)
    images, activations = ((128, 256, 256, 3), (2,)), ((32, 64, 112, 112), (2, 8))
    yield Call("Crop", *images, crop, 1.1, 1)
    yield Call("Crop, channels last", *images, partial(crop, output_layout="NHWC"), 1.1, 1)
    yield Call("Moving observer", *activations, observer, 1.1, 3)
    yield Call("MinMaxObserver", *activations, partial(min_max, per_layer=True), 1.1, 3)
    yield Call("MinMaxObserver, slices", *activations, partial(min_max, per_layer=False), 1.1, 3)
    for cls, per_slice in ((flow.nn.Quantization, False), (flow.nn.FakeQuantization, True)):
        make = partial(quantizer, cls=cls, per_slice=per_slice)
        yield Call(cls.__name__ + ", slices" * per_slice, *activations, make, 1.1, 3, (), None)
