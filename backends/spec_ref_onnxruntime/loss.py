"""The graph of cross entropy, on scores ``(N, C, *rest)``."""

from __future__ import annotations

import math

import numpy as np

from spec_ref_onnxruntime.graph import Value, op


def cross_entropy(
    x: Value,
    shape: tuple[int, ...],
    target: Value,
    weight: np.ndarray | None,
    ignore_index: int,
    smoothing: float,
    reduction: str,
) -> Value:
    graph, scores, classes = x.graph, x.widened(), shape[1]
    weights = None if weight is None else graph.constant(weight).widened()
    is_soft = target.dtype.kind == "f"
    if not is_soft:
        # ONNX leaves a class out of range undefined. The spec lets it count as ignored.
        target = target.cast(np.int64)
        is_class = op("And", op("GreaterOrEqual", target, 0), op("Less", target, classes))
        counts = op("And", is_class, op("Not", op("Equal", target, ignore_index)))
        target = op("Where", counts, target, -1)
        if not smoothing:
            operands = (scores, target) if weights is None else (scores, target, weights)
            loss = op("SoftmaxCrossEntropyLoss", *operands, ignore_index=-1, reduction=reduction)
            return loss.cast(x.dtype)

    # That operator takes neither probabilities nor smoothing.
    along_classes = [classes, *[1] * (len(shape) - 2)]
    by_class = 1 if weights is None else op("Reshape", weights, along_classes)
    if is_soft:
        shares = (target.widened() * (1 - smoothing) + smoothing / classes) * by_class
    else:
        numbers = np.arange(classes, dtype=np.int64).reshape(along_classes)
        chosen = op("Equal", op("Unsqueeze", target, [1]), numbers).cast(scores.dtype)
        shares = (chosen * (1 - smoothing) + smoothing / classes) * by_class
        shares = op("Where", op("Unsqueeze", counts, [1]), shares, 0)
    # A class without a share may be masked by a score of -inf.
    terms = shares * op("Neg", op("LogSoftmax", scores, axis=1))
    loss = op("ReduceSum", op("Where", op("Equal", shares, 0), 0, terms), [1], keepdims=0)
    if reduction != "none":
        loss = op("ReduceSum", loss, keepdims=0)
    if reduction == "mean" and is_soft:
        loss = loss / (math.prod(shape) // classes)
    elif reduction == "mean":
        loss = loss / op("ReduceSum", chosen * by_class, keepdims=0)
    return loss.cast(x.dtype)
