"""The image pipeline's classes that work on the host."""

from __future__ import annotations

from conformance.model.layer_spec import LayerSpec

LayerSpec(
    path="nn.OFRecordImageDecoder",
    signatures={"__init__": "blob_name, color_space='BGR'", "forward": "input"},
    arguments={"blob_name": "encoded"},
    settings={"blob_name": "x", "color_space": "RGB"},
)
LayerSpec(
    path="nn.OFRecordImageDecoderRandomCrop",
    signatures={
        "__init__": (
            "blob_name, color_space='BGR', num_attempts=10, random_seed=None, "
            "random_area=[0.08, 1.0], random_aspect_ratio=[0.75, 1.333333]"
        ),
        "forward": "input",
    },
    arguments={"blob_name": "encoded"},
    settings={
        "blob_name": "x",
        "color_space": "RGB",
        "num_attempts": 3,
        "random_area": [0.5, 0.75],
        "random_aspect_ratio": [1.0, 2.0],
    },
)
LayerSpec(
    path="nn.CoinFlip",
    signatures={
        "__init__": (
            "batch_size=1, random_seed=None, probability=0.5, device=None, placement=None, sbp=None"
        ),
        "forward": "",
    },
    settings={"batch_size": 3, "probability": 0.25},
)
LayerSpec(
    path="nn.image.Resize",
    shown_as="ImageResize",
    signatures={
        "__init__": (
            "target_size=None, min_size=None, max_size=None, keep_aspect_ratio=False, "
            "resize_side='shorter', channels=3, dtype=None, interpolation_type='auto', "
            "name=None, color_space=None, interp_type=None, resize_shorter=0, resize_x=0, "
            "resize_y=0"
        ),
        "forward": "input",
    },
    arguments={"target_size": (3, 2)},
    settings={
        "target_size": 5,
        "min_size": 4,
        "max_size": 9,
        "keep_aspect_ratio": True,
        "channels": 1,
        "interpolation_type": "area",
    },
)
