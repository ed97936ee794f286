"""Elementwise functions, losses, dropout and optimiser steps; rankings, scans and indexing."""

from spec_ref import DeviceKernels
from spec_ref_cupy.current_device import as_kernel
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

    relu = as_kernel(activations.relu)
    relu_backward = as_kernel(activations.relu_backward)
    activation = as_kernel(activations.forward)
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
