"""Functions of each element, reductions, indexing and optimiser steps."""

from spec_ref.kernels.host import HostMemory


class ElementwiseKernels(HostMemory):
    channels_last: tuple[str, ...] = ()
