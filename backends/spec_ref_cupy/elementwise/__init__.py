"""Elementwise functions, losses, dropout and optimiser steps; rankings, scans and indexing."""

from spec_ref import DeviceKernels
from spec_ref_cupy.arrays import Array
from spec_ref_cupy.current_device import as_kernel, run
from spec_ref_cupy.elementwise import (
    activations,
    arithmetic,
    dropouts,
    indexing,
    losses,
    optimizer_steps,
    reductions,
)


class ElementwiseKernels(DeviceKernels):
    channels_last: tuple[str, ...] = (
        "relu",
        "relu_backward",
        "activation",
        "activation_backward",
        "unary",
    )

    relu_backward = as_kernel(activations.relu_backward)
    activation_backward = as_kernel(activations.backward)
    unary = as_kernel(activations.unary)
    add = as_kernel(arithmetic.add)
    multiply = as_kernel(arithmetic.multiply)
    binary = as_kernel(arithmetic.binary)
    select = as_kernel(arithmetic.select)
    elementwise_loss = as_kernel(losses.forward)
    elementwise_loss_backward = as_kernel(losses.backward)
    dropout = as_kernel(dropouts.forward)
    reduce = as_kernel(reductions.reduce)
    gather = as_kernel(indexing.gather)
    scatter_sum = as_kernel(indexing.scatter_sum)
    fused_sgd_step = as_kernel(optimizer_steps.sgd)
    fused_adam_step = as_kernel(optimizer_steps.adam)

    def relu(self, x: Array, out: Array | None = None) -> Array:
        return run(activations.forward, x, "relu", 0.0, 0.0, out)

    def activation(
        self, x: Array, function: str, alpha: float, beta: float, out: Array | None = None
    ) -> Array:
        return run(activations.forward, x, function, alpha, beta, out)
