"""The classes under test, and a typical use of each for the clauses that they share."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from conformance.harness import part_files

if TYPE_CHECKING:
    from conformance.harness.kit import Kit


@dataclass(frozen=True)
class Subject:
    path: str
    """Where it is in the namespace. It is empty for the namespace's own functions."""
    operator: str = ""
    """The key under which a backend declares its dtypes, if it computes on the device."""
    arguments: Callable[[Kit], dict[str, Any]] = lambda kit: {}
    inputs: Callable[[Kit], tuple[Any, ...]] = lambda kit: ()
    """New values on each call, of the same shapes."""
    read: Callable[[Kit, Any], Any] = lambda kit, output: kit.host(output).tolist()
    """An output as plain lists."""
    name: str = ""
    extra_repr: str = ""
    parameters: tuple[str, ...] = ()
    buffers: tuple[str, ...] = ()


def _norm(name: str, *plane: int) -> Subject:
    return Subject(
        f"nn.{name}",
        "instance_norm",
        arguments=lambda kit: {"num_features": 2, "affine": True, "track_running_stats": True},
        inputs=lambda kit: (kit.input(kit.normal((2, 2, *plane))),),
        name=name,
        extra_repr="2, eps=1e-05, momentum=0.1, affine=True, track_running_stats=True",
        parameters=("weight", "bias"),
        buffers=("running_mean", "running_var", "num_batches_tracked"),
    )


def _upsampling(name: str, mode: str) -> Subject:
    return Subject(
        f"nn.{name}",
        "resample",
        arguments=lambda kit: {"size": (5, 7)},
        inputs=lambda kit: (kit.input(kit.normal((2, 2, 3, 4))),),
        name=name,
        extra_repr=f"size=(5, 7), mode={mode}",
    )


def _quantizer(name: str) -> Subject:
    return Subject(
        f"nn.{name}",
        "quantization",
        arguments=lambda kit: {"quantization_scheme": "affine"},
        inputs=lambda kit: (kit.input(kit.normal((3, 4))), kit.input([0.125]), kit.input([99])),
        name=name,
    )


def _on_host(name: str, **arguments: Any) -> Subject:
    return Subject(f"nn.{name}", arguments=lambda kit: arguments, name=name)


def _read_pair(kit: Kit, outputs: Any) -> list[Any]:
    return [kit.host(output).tolist() for output in outputs]


SUBJECTS = {
    "InstanceNorm2d": _norm("InstanceNorm2d", 3, 4),
    "upsample": Subject(
        "nn.functional.upsample",
        "resample",
        arguments=lambda kit: {"scale_factor": 2.0, "mode": "bilinear"},
        inputs=lambda kit: (kit.input(kit.normal((2, 2, 3, 4))),),
        name="Upsample",
        extra_repr="scale_factor=2.0, mode=bilinear",
    ),
    "CropMirrorNormalize": Subject(
        "nn.CropMirrorNormalize",
        "crop_mirror_normalize",
        arguments=lambda kit: {"crop_h": 2, "crop_w": 3, "mean": [1.0, 2.0, 3.0], "std": [4.0]},
        inputs=lambda kit: (
            kit.input(kit.random.randint(0, 256, (2, 4, 5, 3), np.uint8)),
            kit.input(np.array([0, 1], np.int8)),
        ),
        name="CropMirrorNormalize",
    ),
    "MovingAverageMinMaxObserver": Subject(
        "nn.MovingAverageMinMaxObserver",
        "observer",
        arguments=lambda kit: {"quantization_scheme": "affine", "momentum": 0.5},
        inputs=lambda kit: (kit.input(kit.normal((3, 4))), kit.input(np.array([0], np.int64))),
        read=_read_pair,
        name="MovingAverageMinMaxObserver",
        buffers=("moving_max", "moving_min"),
    ),
    "OFRecordReader": Subject(
        "nn.OFRecordReader",
        arguments=lambda kit: {
            "ofrecord_dir": part_files.write_parts(kit, part_files.numbered(range(7))),
            "batch_size": 2,
        },
        read=part_files.ids,
        name="OFRecordReader",
    ),
    "interpolate": Subject("nn.functional.interpolate", "resample"),
    "InstanceNorm1d": _norm("InstanceNorm1d", 12),
    "InstanceNorm3d": _norm("InstanceNorm3d", 2, 3, 2),
    "UpsamplingNearest2d": _upsampling("UpsamplingNearest2d", "nearest"),
    "UpsamplingBilinear2d": _upsampling("UpsamplingBilinear2d", "bilinear"),
    "MinMaxObserver": Subject(
        "nn.MinMaxObserver",
        "min_max_observer",
        arguments=lambda kit: {"quantization_scheme": "affine"},
        inputs=lambda kit: (kit.input(kit.normal((3, 4))),),
        read=_read_pair,
        name="MinMaxObserver",
    ),
    "FakeQuantization": _quantizer("FakeQuantization"),
    "Quantization": _quantizer("Quantization"),
    "OFRecordRawDecoder": Subject(
        "nn.OFRecordRawDecoder",
        arguments=lambda kit: {"blob_name": "id", "shape": (), "dtype": kit.flow.int64},
        name="OFRecordRawDecoder",
    ),
    "OFRecordBytesDecoder": _on_host("OFRecordBytesDecoder", blob_name="encoded"),
    "OFRecordImageDecoder": _on_host("OFRecordImageDecoder", blob_name="encoded"),
    "OFRecordImageDecoderRandomCrop": _on_host(
        "OFRecordImageDecoderRandomCrop", blob_name="encoded"
    ),
    "CoinFlip": _on_host("CoinFlip"),
    "Resize": Subject(
        "nn.image.Resize", arguments=lambda kit: {"target_size": (3, 2)}, name="ImageResize"
    ),
    "OfrecordReader": Subject("nn.OfrecordReader"),
    "OfrecordRawDecoder": Subject("nn.OfrecordRawDecoder"),
    "flow": Subject(""),
    "Tensor": Subject("Tensor"),
}

TENSOR_LAYERS = ("InstanceNorm2d", "upsample", "CropMirrorNormalize", "MovingAverageMinMaxObserver")
FIVE = (*TENSOR_LAYERS, "OFRecordReader")
COMPANION_LAYERS = tuple(
    name
    for name, subject in SUBJECTS.items()
    if subject.operator and subject.name and name not in FIVE
)
