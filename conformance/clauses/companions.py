"""What all companions have in common as modules, and OneFlow's other spellings."""

from __future__ import annotations

from typing import Any

from conformance.harness import part_files
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.numerics.checks import equal, holds, same
from conformance.subjects import FIVE, SUBJECTS

NORM: dict[str, Any] = {
    "num_features": 4,
    "eps": 0.5,
    "momentum": 0.25,
    "affine": True,
    "track_running_stats": False,
}
QUANTIZER = {
    "quantization_formula": "cambricon",
    "quantization_bit": 4,
    "quantization_scheme": "affine",
}
KEPT: dict[str, dict[str, Any]] = {
    "InstanceNorm1d": NORM,
    "InstanceNorm3d": NORM,
    "UpsamplingNearest2d": {"size": None, "scale_factor": 3},
    "UpsamplingBilinear2d": {"size": (2, 3), "scale_factor": None},
    "MinMaxObserver": QUANTIZER | {"per_layer_quantization": False},
    "FakeQuantization": QUANTIZER,
    "Quantization": QUANTIZER,
    "OFRecordBytesDecoder": {"blob_name": "x"},
    "OFRecordImageDecoder": {"blob_name": "x", "color_space": "RGB"},
    "OFRecordImageDecoderRandomCrop": {
        "blob_name": "x",
        "color_space": "RGB",
        "num_attempts": 3,
        "random_area": [0.5, 0.75],
        "random_aspect_ratio": [1.0, 2.0],
    },
    "CoinFlip": {"batch_size": 3, "probability": 0.25},
    "Resize": {
        "target_size": 5,
        "min_size": 4,
        "max_size": 9,
        "keep_aspect_ratio": True,
        "channels": 1,
        "interpolation_type": "area",
    },
}
SPELLINGS = {"OfrecordReader": "OFRecordReader", "OfrecordRawDecoder": "OFRecordRawDecoder"}

any_companion = Chapter("companion", [n for n, s in SUBJECTS.items() if s.name and n not in FIVE])
with_settings = Chapter("companion", list(KEPT))
spelling = Chapter("companion", list(SPELLINGS))


@any_companion("module", "__init__")
def is_a_module(kit: Kit) -> None:
    """A companion is a Module, starts in training mode, and has no state but what it documents."""
    module = kit.module()
    holds(isinstance(module, kit.nn.Module), "an instance of nn.Module")
    same(module.training, True)
    equal(list(module.state_dict()), [*kit.subject.parameters, *kit.subject.buffers])


@any_companion("text", "__repr__")
def text(kit: Kit) -> None:
    """The norms and upsamplers print as InstanceNorm2d and Upsample do, under their own names. The
    others print no arguments, and image.Resize prints as ImageResize."""
    equal(repr(kit.module()), f"{kit.subject.name}({kit.subject.extra_repr})")


@with_settings("arguments", "__init__")
def arguments(kit: Kit) -> None:
    """Settings are kept as attributes of their names."""
    settings = KEPT[kit.class_name]
    module = kit.make(**settings)
    equal({name: getattr(module, name) for name in settings}, settings)


@spelling("spelling", "__init__", "forward")
def other_spelling(kit: Kit) -> None:
    """OfrecordReader and OfrecordRawDecoder are the very classes OFRecordReader and
    OFRecordRawDecoder."""
    same(kit.cls, getattr(kit.nn, SPELLINGS[kit.class_name]))
    reader = kit.nn.OfrecordReader(part_files.write_parts(kit, part_files.numbered([4, 5])), 3)
    kit.expect(
        kit.nn.OfrecordRawDecoder("id", (), kit.flow.int64)(reader()), [4, 5, 4], "int64", "cpu"
    )
