"""Where PyTorch 2.13 is not OneFlow."""

from pathlib import Path

from spec_ref.tables import read_tables

FAMILIES = read_tables(Path(__file__).with_name("families"))
"""For the profiles beyond the default ones."""

ABSENT_CLASSES = (
    "CoinFlip",
    "CropMirrorNormalize",
    "FakeQuantization",
    "MinMaxObserver",
    "MovingAverageMinMaxObserver",
    "OFRecord*",
    "Ofrecord*",
    "Quantization",
    "Resize",
)
ABSENT_MEMBERS = (
    "_forward",
    "_grad_t",
    "_shallow_repr",
    "_to_memory_format",
    "make_contiguous_params_group",
    "to_consistent",
    "to_global",
    "to_local",
    "to_memory_format",
)

MISSING = {
    **FAMILIES["missing"],
    **{f"{name}.*": f"PyTorch has no {name.rstrip('*')}" for name in ABSENT_CLASSES},
    **{f"*.{member}-*": f"PyTorch has no {member}" for member in ABSENT_MEMBERS},
    "global.*": "PyTorch has no global tensors",
    "split-batch.*": "PyTorch has no global tensors",
    "checkpoint.*": "PyTorch has formats of its own",
    "layer.operands-together": "PyTorch has no to_global",
    "module.memory-format-walk": "PyTorch has no to_memory_format",
    "*-module.*params-group*": "PyTorch has no make_contiguous_params_group",
}

DIFFERENCES = {
    **FAMILIES["differences"],
    "*.forward-member.signature": "PyTorch calls the argument input",
    "*.state_dict-member.signature": "PyTorch wants state_dict's arguments by keyword",
    "*.zero_grad-member.signature": "PyTorch's set_to_none is true by default",
    "*._maybe_warn_non_full_backward_hook-member.signature": "PyTorch has other argument names",
    "module.apply-keeps-ties": "PyTorch converts a tied tensor once for each slot",
    "module.apply-two-parents": "PyTorch converts a module once for each parent (see MOD-9)",
    "module.copy-drops-hooks": "PyTorch copies hooks",
    "module.dir": "PyTorch's dir lists parameters, buffers and children",
    "module.extra-repr": "PyTorch shows a norm's bias, and quotes the mode",
    "module.get-parameter-kind": "PyTorch raises AttributeError (see MOD-12)",
    "module.get-submodule-kind": "PyTorch raises AttributeError",
    "module.hook-from-forward": "PyTorch looks for hooks only before forward",
    "module.hook-warning": "PyTorch gives a FutureWarning (see MOD-16)",
    "module.load-arrays": "PyTorch loads only tensors",
    "module.load-stray-keys": "PyTorch accepts a key below an empty child slot (see MOD-11)",
    "module.to-lone-argument": "PyTorch reads a float as the dtype float64",
    "module.zero-grad": "PyTorch's set_to_none is true by default",
    "InstanceNorm2d.*-module.state-metadata": "PyTorch's norms are at version 2",
    "*-norm.channels-tracking": "PyTorch raises RuntimeError without affine (see OP-2)",
    "*-norm.empty-batch-samples": "PyTorch raises IndexError with affine (see OP-3)",
    "norm.load-without-counter": "PyTorch keeps the counter (see MOD-19)",
    "norm.mixed-dtypes": "PyTorch refuses mixed dtypes",
    "norm.rank": "PyTorch takes unbatched input",
    "norm.single-value": "PyTorch refuses a plane of one value",
    "norm-1d-3d.rank": "PyTorch takes unbatched input",
    "companion.text": "PyTorch shows a norm's bias, and quotes the mode",
    "norm.text": "PyTorch shows a norm's bias",
    "*-resample.bad-types-numpy-size": "PyTorch takes a NumPy integer as the size",
    "resample.empty-batch": "PyTorch refuses an input without channels",
    "resample.nearest-index": "PyTorch rounds the step to float32 (see OP-9)",
    "resample.tensor-as-size": "PyTorch's Upsample stores any size (see OP-6)",
    "resample.text": "PyTorch quotes the mode",
    "resample.zero-factor-with-size": "PyTorch takes a factor of 0 as absent (see OP-12)",
    "resample.area-to-nothing": "PyTorch refuses the gradient of an empty output",
    "resample.area-integers": "PyTorch has no area kernel for integers",
    **{
        f"*-resample.sweep-{sweep}*-nearest-*": "PyTorch rounds the step to float32 (see OP-9)"
        for sweep in ("sizes", "searched", "channels-last")
    },
}

CPU_DIFFERENCES = {
    **FAMILIES["cpu"],
    "norm.no-spread": "PyTorch gives 0 for a constant plane with eps=0",
    "norm.running-empty-batch": "PyTorch averages nothing, and stores NaN (see OP-1)",
    "resample.integers": "PyTorch resamples uint8",
    "*-resample.length-unchanged-nearest*": "PyTorch gives the formula a copy's gradient",
    "resample.nearest-near-doubling": "PyTorch ignores the factor if lengths double (see OP-9)",
    **{
        f"*-norm.{clause}-*float16": "PyTorch rounds a plane's statistics to 16 bits"
        for clause in ("values", "affine", "large-mean", "views", "gradients", "running-update")
    },
    "*-norm-1d-3d.values-*float16": "PyTorch rounds a plane's statistics to 16 bits",
    "*-resample.linear-*float16": "PyTorch rounds the weights to 16 bits",
    "*-resample.gradients-area-*float16": "PyTorch adds up the gradient in 16 bits",
    **dict.fromkeys(
        ("Instance*.sweep-*float16", "[Uu]psampl*.sweep-*float16"),
        "PyTorch rounds statistics, weights or partial sums to 16 bits",
    ),
    "*-backward-bicubic-unchanged-*": "PyTorch's gradient belongs to the other result (see OP-8)",
    **{
        f"{classes}.sweep-{sweep}": "PyTorch keeps one running sum (see OP-33)"
        for classes in ("Instance*", "[Uu]psampl*")
        for sweep in ("sums*", "channels-last*-sums-*")
    },
    **{
        f"*-resample.sweep-{sweep}*-nearest-*": "PyTorch ignores the factor if lengths double"
        for sweep in ("neighbours", "sequences")
    },
    **{
        f"InstanceNorm[23]d.*.sweep-{sweep}-backward-*": (
            "PyTorch's gradient is wrong for one channels-last sample"
        )
        for sweep in ("views", "channels-last")
    },
}

WITHOUT_CUDA = {"module.to-cuda": "PyTorch built without CUDA raises AssertionError (see MOD-18)"}
