"""The documented signatures, without ``self``, each written as a function that does nothing."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple


class InNamespace(NamedTuple):
    """A default that is an attribute of the backend's own namespace."""

    name: str

    def __repr__(self) -> str:
        return f"flow.{self.name}"


Signatures = dict[str, Callable[..., object]]

FLOAT = InNamespace("float32")
ZEROS, ONES = [0.0], [1.0]
AREAS, RATIOS = [0.08, 1.0], [0.75, 1.333333]

ATTRIBUTES = {"_grad_t"}

# fmt: off
MODULE: Signatures = {
    **dict.fromkeys(
        (
            *("__dir__", "__getstate__", "__hash__", "__init_subclass__", "__reduce__"),
            *("__repr__", "__sizeof__", "__str__", "_get_backward_hooks", "_get_name"),
            *("_shallow_repr", "children", "cpu", "double", "eval", "extra_repr", "float", "half"),
            *("make_contiguous_params_group", "modules", "named_children", "to_local"),
        ),
        lambda: ...,
    ),
    # Python passes these their arguments by position, so the names are free.
    **dict.fromkeys(
        (
            *("__delattr__", "__eq__", "__format__", "__ge__", "__getattr__", "__getattribute__"),
            *("__gt__", "__le__", "__lt__", "__ne__", "__new__", "__reduce_ex__", "__setstate__"),
            "__subclasshook__",
        ),
        lambda argument, /: ...,
    ),
    "__setattr__": lambda name, value, /: ...,
    **dict.fromkeys(("__call__", "to", "to_consistent"), lambda *args, **kwargs: ...),
    **dict.fromkeys(("_apply", "apply"), lambda fn: ...),
    **dict.fromkeys(("buffers", "parameters"), lambda recurse=True: ...),
    **dict.fromkeys(("named_buffers", "named_parameters"), lambda prefix="", recurse=True: ...),
    **dict.fromkeys(("get_parameter", "get_submodule"), lambda target: ...),
    **dict.fromkeys(("_to_memory_format", "to_memory_format"), lambda memory_format: ...),
    **dict.fromkeys(
        (
            *("_register_state_dict_hook", "register_backward_hook", "register_forward_hook"),
            *("register_forward_pre_hook", "register_full_backward_hook"),
            "register_state_dict_pre_hook",
        ),
        lambda hook: ...,
    ),
    "_load_from_state_dict": (
        lambda state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys,
        error_msgs: ...
    ),
    "_maybe_warn_non_full_backward_hook": lambda args, res, grad_fn: ...,
    "_named_members": lambda get_members_fn, prefix="", recurse=True: ...,
    "_register_load_state_dict_pre_hook": lambda hook, with_module=False: ...,
    "_save_to_state_dict": lambda destination, prefix, keep_vars: ...,
    "add_module": lambda name, module: ...,
    "cuda": lambda device=None: ...,
    "load_state_dict": lambda state_dict, strict=True: ...,
    "named_modules": lambda memo=None, prefix="": ...,
    "register_buffer": lambda name, tensor, persistent=True: ...,
    "register_parameter": lambda name, param: ...,
    "requires_grad_": lambda requires_grad=True: ...,
    "state_dict": lambda destination=None, prefix="", keep_vars=False: ...,
    "to_empty": lambda *, device: ...,
    "to_global": lambda placement=None, sbp=None: ...,
    "train": lambda mode=True: ...,
    "zero_grad": lambda set_to_none=False: ...,
}

OWN: dict[str, Signatures] = {
    "InstanceNorm2d": {
        "__init__": (
            lambda num_features, eps=1e-05, momentum=0.1, affine=False,
            track_running_stats=False: ...
        ),
        "_check_input_dim": lambda input: ...,
        "_forward": lambda x: ...,
        "forward": lambda x: ...,
        "reset_parameters": lambda: ...,
        "reset_running_stats": lambda: ...,
    },
    "upsample": {
        "__init__": lambda size=None, scale_factor=None, mode="nearest", align_corners=None: ...,
        "forward": lambda x: ...,
    },
    "CropMirrorNormalize": {
        "__init__": (
            lambda color_space="BGR", output_layout="NCHW", crop_h=0, crop_w=0, crop_pos_y=0.5,
            crop_pos_x=0.5, mean=ZEROS, std=ONES, output_dtype=FLOAT: ...
        ),
        "forward": lambda input, mirror=None: ...,
    },
    "MovingAverageMinMaxObserver": {
        "__init__": (
            lambda stop_update_after_iters=1, quantization_formula="google", quantization_bit=8,
            quantization_scheme="symmetric", momentum=0.95: ...
        ),
        "forward": lambda input, current_train_step: ...,
        "reset_running_stats": lambda: ...,
    },
    "OFRecordReader": {
        "__init__": (
            lambda ofrecord_dir, batch_size=1, data_part_num=1, part_name_prefix="part-",
            part_name_suffix_length=-1, random_shuffle=False, shuffle_buffer_size=1024,
            shuffle_after_epoch=False, random_seed=-1, device=None, placement=None, sbp=None,
            name=None: ...
        ),
        "forward": lambda: ...,
    },
    "OFRecordRawDecoder": {
        "__init__": (
            lambda blob_name, shape, dtype, dim1_varying_length=False, truncate=False,
            auto_zero_padding=False, name=None: ...
        ),
        "forward": lambda input: ...,
    },
    "OFRecordBytesDecoder": {
        "__init__": lambda blob_name, name=None: ...,
        "forward": lambda input: ...,
    },
    "OFRecordImageDecoder": {
        "__init__": lambda blob_name, color_space="BGR": ...,
        "forward": lambda input: ...,
    },
    "OFRecordImageDecoderRandomCrop": {
        "__init__": (
            lambda blob_name, color_space="BGR", num_attempts=10, random_seed=None,
            random_area=AREAS, random_aspect_ratio=RATIOS: ...
        ),
        "forward": lambda input: ...,
    },
    "CoinFlip": {
        "__init__": (
            lambda batch_size=1, random_seed=None, probability=0.5, device=None, placement=None,
            sbp=None: ...
        ),
        "forward": lambda: ...,
    },
    "Resize": {
        "__init__": (
            lambda target_size=None, min_size=None, max_size=None, keep_aspect_ratio=False,
            resize_side="shorter", channels=3, dtype=None, interpolation_type="auto", name=None,
            color_space=None, interp_type=None, resize_shorter=0, resize_x=0, resize_y=0: ...
        ),
        "forward": lambda input: ...,
    },
    "MinMaxObserver": {
        "__init__": (
            lambda quantization_formula="google", quantization_bit=8,
            quantization_scheme="symmetric", per_layer_quantization=True: ...
        ),
        "forward": lambda input: ...,
    },
    "Quantization": {
        "__init__": (
            lambda quantization_formula="google", quantization_bit=8,
            quantization_scheme="symmetric": ...
        ),
        "forward": lambda input, scale, zero_point: ...,
    },
    "UpsamplingNearest2d": {
        "__init__": lambda size=None, scale_factor=None: ...,
        "forward": lambda x: ...,
    },
}
OWN |= {
    "InstanceNorm1d": OWN["InstanceNorm2d"],
    "InstanceNorm3d": OWN["InstanceNorm2d"],
    "OfrecordReader": OWN["OFRecordReader"],
    "OfrecordRawDecoder": OWN["OFRecordRawDecoder"],
    "FakeQuantization": OWN["Quantization"],
    "UpsamplingBilinear2d": OWN["UpsamplingNearest2d"],
}
# fmt: on


def documented(class_name: str, member: str) -> Callable[..., object] | None:
    return OWN.get(class_name, {}).get(member) or MODULE.get(member)
