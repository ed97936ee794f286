"""Small programs that run unchanged on OneFlow and on the reference. None fails by an erratum."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

from conformance.harness.part_files import entry, feature, framed

# It lasts as long as the process, since OneFlow reads ahead and aborts if a part has gone.
SCRATCH = tempfile.TemporaryDirectory()


def normal(flow, seed, shape, dtype="float32", **options):
    values = np.random.RandomState(seed).standard_normal(shape) + 0.5
    return flow.tensor(values, dtype=getattr(flow, dtype), **options)


def with_gradients(flow, module, shape, dtype):
    x = normal(flow, 1, shape, dtype, requires_grad=True)
    y = module(x)
    y.backward(normal(flow, 2, tuple(y.shape), dtype))
    return [y, x.grad, *(parameter.grad for parameter in module.parameters())]


def norm(flow, dtype, **options):
    module = flow.nn.InstanceNorm2d(3, **options).to(getattr(flow, dtype))
    with flow.no_grad():
        for seed, parameter in enumerate(module.parameters(), start=3):
            parameter.copy_(normal(flow, seed, 3, dtype))
    return with_gradients(flow, module, (2, 3, 2, 5), dtype)


def upsample(flow, shape, dtype="float32", **options):
    return with_gradients(flow, flow.nn.Upsample(**options), shape, dtype)


def tensor_lengths(flow):
    x, five = normal(flow, 1, (1, 1, 2, 3)), flow.tensor(5)
    interpolate, narrow = flow.nn.functional.interpolate, flow.tensor(2, dtype=flow.uint8)
    images = flow.tensor(np.arange(16).reshape(1, 4, 4, 1), dtype=flow.uint8)
    return [
        interpolate(x, (five, 2), mode="bicubic"),
        interpolate(x, [narrow, five], mode="area"),
        interpolate(x[0], five, mode="linear"),
        interpolate(x, scale_factor=flow.tensor(1.5)),
        interpolate(x, scale_factor=(narrow, 1.0)),
        flow.nn.Upsample(five)(x),
        flow.nn.UpsamplingNearest2d((1, five))(x),
        flow.nn.UpsamplingBilinear2d(narrow)(x),
        flow.nn.CropMirrorNormalize("GRAY", crop_h=narrow, crop_w=3)(images),
        repr(flow.nn.Upsample(five)),
    ]


def infinity_at_the_same_size(flow, shape, mode):
    values = np.ones(shape, np.float32)
    values.flat[1] = np.inf
    x = flow.tensor(values, requires_grad=True)
    y = flow.nn.Upsample(shape[2:], mode=mode)(x)
    y.backward(flow.tensor(values))
    return [np.isnan(tensor.detach().numpy()).tolist() for tensor in (y, x.grad)]


def comparisons(flow):
    reals, whole = flow.tensor([0.1, 1, np.nan], requires_grad=True), flow.tensor([0, 1, 2])
    split = whole.to_global(flow.placement("cpu", [0]), flow.sbp.split(0))
    pairs = [
        *((reals, other) for other in (reals, whole, reals.double(), 0.1, 1, True, np.nan)),
        *((whole, other) for other in (whole.reshape(3, 1), flow.tensor(2), 1.0, 1.5, 2**40)),
        (flow.tensor([0.1]), flow.tensor([0.1], dtype=flow.float64)),
        (flow.tensor([True, False]), 2),
        (flow.ones(0), flow.ones(1)),
        (1, reals),
        (split, 1),
        (split, split),
    ]
    results = [result for a, b in pairs for result in (a == b, a != b)]
    states = [[result.requires_grad, result.is_global] for result in results]
    members = [2 in whole.reshape(1, 3), 3 in whole, whole in [None, whole]]
    return [*results, states, members, bool(whole[1] == 1), reals == None]  # noqa: E711


def placements_by_machine(flow):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        placements = [
            flow.placement("cpu", {0: range(1)}),
            flow.placement("cpu", {0: 0}),
            flow.placement("cpu", {0: [2, 0, 0]}),
            flow.placement("cpu", {1: [0], 0: (0,)}),
            flow.placement("cpu", {0: range(4)}, (2, 2)),
            flow.placement(device_type="cpu", device_ids={0: [0, 1]}, hierarchy=(1, 2)),
        ]
    is_same = placements[0] == flow.placement("cpu", [0])
    return [*map(repr, placements), is_same, [warning.category.__name__ for warning in caught]]


def crop(flow, channels, **options):
    images = np.random.RandomState(1).randint(0, 256, (2, 7, 9, channels))
    module = flow.nn.CropMirrorNormalize(**options)
    return [module(flow.tensor(images, dtype=flow.uint8), flow.tensor([1, 0], dtype=flow.int8))]


def observer(flow, dtype="float32", **options):
    module = flow.nn.MovingAverageMinMaxObserver(3, **options).to(getattr(flow, dtype))
    seen = []
    for step in range(6):
        module.train(step != 2)
        seen += module(normal(flow, step, (4, 5), dtype) * (step + 1), flow.tensor([step]))
        seen += [module.moving_max.clone(), module.moving_min.clone()]
    return seen


def records(flow, name, dtype, **options):
    def record(n):
        features = {
            "ints": feature("int64", [n, -300 * n, 2**33 + n]),
            "reals": feature("double", [n + 0.75, -0.1 * n, 100.5]),
            "text": feature("bytes", [bytes([n, 128 + n, 255])]),
        }
        return framed(b"".join(entry(*item) for item in features.items()))

    folder = tempfile.mkdtemp(dir=SCRATCH.name)
    for part, numbers in enumerate([range(3), range(3, 5)]):
        Path(folder, f"part-00{part}").write_bytes(b"".join(map(record, numbers)))
    reader = flow.nn.OFRecordReader(folder, 4, 2, part_name_suffix_length=3)
    decoder = flow.nn.OFRecordRawDecoder(name, dtype=getattr(flow, dtype), **options)
    return [decoder(reader()) for _ in range(2)]


def module_tree(flow):
    root, shared = flow.nn.Module(), flow.nn.InstanceNorm2d(2, 0.5, None, True, True)
    root.first, root.inner = shared, flow.nn.Module()
    root.inner.again, root.inner.observer = shared, flow.nn.MovingAverageMinMaxObserver()
    root.inner.upsample = flow.nn.Upsample((2, 3), mode="bicubic")
    root.inner.register_buffer("scratch", flow.zeros(1), persistent=False)
    keys = root.load_state_dict({"first.bias": flow.ones(2), "stray": flow.ones(1)}, strict=False)
    walks = root.named_modules(), root.named_parameters("top"), root.named_buffers()
    state = root.double().state_dict()
    names = [[name for name, _ in walk] for walk in walks]
    return [repr(root), list(state), *names, *keys, *state.values()]


RESAMPLED = {
    (1, 2, 7): ["nearest", "linear", "area"],
    (1, 1, 3, 5): ["nearest", "bilinear", "bicubic", "area"],
    (1, 1, 2, 3, 4): ["nearest", "trilinear", "area"],
}
IMAGENET = {"mean": [123.68, 116.779, 103.939], "std": [58.393, 57.12, 57.375]}


def all_calls():
    """Each call, and how many roundings apart two right answers to it may be."""
    for dtype in ("float32", "float64"):
        yield partial(norm, dtype=dtype), 8
        yield partial(norm, dtype=dtype, affine=True, eps=0.25), 8
        yield partial(observer, dtype=dtype, quantization_scheme="affine", momentum=0.75), 2
        yield partial(upsample, shape=(1, 1, 3, 4), dtype=dtype, size=5, mode="bicubic"), 16
    for shape, modes in RESAMPLED.items():
        for mode in modes:
            for amount in ({"size": (4, 7, 2)[: len(shape) - 2]}, {"scale_factor": 1.6}):
                yield partial(upsample, shape=shape, mode=mode, **amount), 16
                if mode not in ("nearest", "area"):
                    yield (
                        partial(upsample, shape=shape, mode=mode, align_corners=True, **amount),
                        16,
                    )
    yield partial(crop, channels=3, crop_h=2, crop_w=4, **IMAGENET), 0
    yield (
        partial(crop, channels=3, crop_h=3, crop_w=3, crop_pos_y=1.0, crop_pos_x=0.3, **IMAGENET),
        0,
    )
    yield partial(crop, channels=1, color_space="GRAY", crop_h=9, crop_w=2, std=[-7.0]), 0
    for bits in (3, 8):
        yield partial(observer, quantization_bit=bits), 2
        yield partial(observer, quantization_bit=bits, quantization_scheme="affine"), 2
        yield partial(observer, quantization_bit=bits, quantization_formula="cambricon"), 2
    for name in ("ints", "reals", "text"):
        for dtype in ("float32", "int8", "int64"):
            yield partial(records, name=name, dtype=dtype, shape=(3,)), 0
    yield partial(records, name="ints", dtype="int32", shape=(2, 2), truncate=True), 0
    yield partial(module_tree), 0
    for shape, modes in RESAMPLED.items():
        for mode in modes:
            yield partial(upsample, shape=shape, mode=mode, scale_factor=1.12), 16
            yield partial(infinity_at_the_same_size, shape=shape, mode=mode), 0
    yield partial(upsample, shape=(1, 1, 3, 5), mode="bilinear", scale_factor=(1.2, 1.5)), 16
    yield partial(tensor_lengths), 16
    yield partial(comparisons), 0
    yield partial(placements_by_machine), 0


def name_of(call):
    return f"{call.func.__name__}({', '.join(f'{k}={v}' for k, v in call.keywords.items())})"
