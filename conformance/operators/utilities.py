"""Initialisers, optimisers, nn.utils and nn.parallel. Their clauses are written by hand."""

from conformance.model.layer_spec import LayerSpec

_XAVIER = "tensor, gain=1.0, *, data_format='NCHW'"
_KAIMING = "tensor, a=0, mode='fan_in', nonlinearity='leaky_relu', *, data_format='NCHW'"
_OPTIMIZER = {
    "step": "closure=None",
    "zero_grad": "set_to_none=False",
    "add_param_group": "param_group",
    "clip_grad": "error_if_nonfinite=False",
    "state_dict": "",
    "load_state_dict": "state_dict",
}
_SGD = (
    "params, lr=0.001, momentum=0.0, dampening=0.0, weight_decay=0.0, nesterov=False, "
    "maximize=False, contiguous_params=False, fused=False"
)
_ADAM = (
    "params, lr=0.001, betas=(0.9, 0.999), eps=1e-8, weight_decay=0, amsgrad=False, "
    "do_bias_correction=True, contiguous_params=False, fused=False"
)


def _declare(path: str, chapter: str, signatures: dict[str, str]) -> None:
    LayerSpec(
        path=path, profile="utilities", is_module=False, chapter=chapter, signatures=signatures
    )


_declare(
    "nn.init",
    "init",
    {
        "calculate_gain": "nonlinearity, param=None",
        "constant_": "tensor, val",
        **dict.fromkeys(("ones_", "zeros_", "eye_", "_calculate_fan_in_and_fan_out"), "tensor"),
        "uniform_": "tensor, a=0.0, b=1.0",
        "normal_": "tensor, mean=0.0, std=1.0",
        "trunc_normal_": "tensor, mean=0.0, std=1.0, a=-2.0, b=2.0",
        **dict.fromkeys(("xavier_uniform_", "xavier_normal_"), _XAVIER),
        **dict.fromkeys(("kaiming_uniform_", "kaiming_normal_"), _KAIMING),
        "orthogonal_": "tensor, gain=1.0",
    },
)
_declare(
    "nn.utils",
    "utils",
    {
        "clip_grad_norm_": (
            "parameters, max_norm, norm_type=2.0, fused=False, error_if_nonfinite=False"
        ),
        "clip_grad_value_": "parameters, clip_value",
        "weight_norm": "module, name='weight', dim=0",
        "remove_weight_norm": "module, name='weight'",
    },
)
_declare(
    "nn.parallel",
    "data-parallel",
    {
        "DistributedDataParallel": (
            "module, *, broadcast_buffers=True, broadcast_parameters=True, bucket_size=10, "
            "use_bucket=True"
        )
    },
)
_declare("optim.SGD", "sgd", {"__init__": _SGD, **_OPTIMIZER})
_declare("optim.Adam", "adam", {"__init__": _ADAM, **_OPTIMIZER})
_declare("optim.AdamW", "adamw", {"__init__": _ADAM, **_OPTIMIZER})
