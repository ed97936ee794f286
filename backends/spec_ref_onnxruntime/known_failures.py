"""What ONNX Runtime's CPU provider gets wrong. tests/onnxruntime_only reproduces each reason."""

RATIO = "Resize divides an index by the ratio of the lengths in float32, so it may be off by one"
FACTOR = "ONNX holds Resize's factor in float32, so an index may be off by one"
NAN = "ReduceMax and ReduceMin may pass over a NaN, which ONNX's reference evaluator does not"
RUNNING_SUM = "SoftmaxCrossEntropyLoss adds its losses in too few running sums, which drift"
OUTPUT_PADDING = "ConvTranspose refuses an output_padding of a stride, even within the dilation"

CPU_PROVIDER_FAILURES = {
    "resample.nearest-index": RATIO,
    "*-resample.sweep-sizes-nearest-[34]d-width-*": RATIO,
    "*-resample.sweep-sizes-nearest-4d-height-*": RATIO,
    "resample.nearest-index-by-factor": FACTOR,
    "*-resample.sweep-searched-nearest-*": f"{FACTOR}. {RATIO} too",
    "*-observer.nan-symmetric-*": NAN,
    "*-observer.nan-affine-*": NAN,
    "observer.sweep-specials": NAN,
    "*.worked*-output-padding-within-dilation-float*": OUTPUT_PADDING,
    "min-max.nan": NAN,
    "min-max.sweep-specials": NAN,
    "*-cross-entropy.sweep-sums-[24]d-float64": RUNNING_SUM,
}
