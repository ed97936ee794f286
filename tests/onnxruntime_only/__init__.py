"""Tests that need ONNX Runtime. The tox environment onnxruntime runs them."""

import spec_ref_onnxruntime  # noqa: F401 - it turns off telemetry before ONNX Runtime starts
