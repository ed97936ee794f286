"""COCOReader. Its clauses are written by hand."""

from conformance.model.layer_spec import LayerSpec

_FILES = {"annotation_file": "instances.json", "image_dir": "images", "batch_size": 2}

LayerSpec(
    path="nn.COCOReader",
    profile="utilities",
    chapter="coco",
    signatures={
        "__init__": (
            "annotation_file, image_dir, batch_size, shuffle=True, random_seed=None, "
            "group_by_aspect_ratio=True, remove_images_without_annotations=True, "
            "stride_partition=True, device=None, placement=None, sbp=None"
        ),
        "forward": "",
    },
    arguments=_FILES,
    settings={
        **_FILES,
        "random_seed": 7,
        **dict.fromkeys(("shuffle", "group_by_aspect_ratio", "stride_partition"), False),
        "remove_images_without_annotations": False,
    },
)
