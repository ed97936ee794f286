"""Functions of each element, reductions, indexing and optimiser steps."""

from spec_ref.kernels.host import HostMemory
from spec_ref_numba.elementwise import (
    activation,
    arithmetic,
    dropout,
    indexing,
    losses,
    optimizer_steps,
    reductions,
)


class ElementwiseKernels(HostMemory):
    channels_last: tuple[str, ...] = (
        *("relu", "relu_backward", "activation", "activation_backward"),
        *("unary", "add", "multiply"),
    )

    add = staticmethod(arithmetic.add)
    multiply = staticmethod(arithmetic.multiply)
    cast = staticmethod(arithmetic.cast)
    fill = staticmethod(arithmetic.fill)
    unary = staticmethod(arithmetic.unary)
    binary = staticmethod(arithmetic.binary)
    select = staticmethod(arithmetic.select)
    sum = staticmethod(reductions.total)
    reduce = staticmethod(reductions.reduce)
    gather = staticmethod(indexing.gather)
    scatter_sum = staticmethod(indexing.scatter_sum)
    relu = staticmethod(activation.relu)
    relu_backward = staticmethod(activation.relu_backward)
    activation_backward = staticmethod(activation.backward)
    activation = staticmethod(activation.forward)
    dropout = staticmethod(dropout.dropout)
    elementwise_loss = staticmethod(losses.forward)
    elementwise_loss_backward = staticmethod(losses.backward)
    fused_sgd_step = staticmethod(optimizer_steps.sgd_step)
    fused_adam_step = staticmethod(optimizer_steps.adam_step)
