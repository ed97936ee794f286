"""``flow.nn.parallel``: one model on each rank, trained on that rank's part of each batch."""

from __future__ import annotations

import copy
import dataclasses
import weakref
from collections.abc import Iterable
from functools import partial
from typing import Any, TypeVar

from spec_ref.core import ranks
from spec_ref.core.autograd import Edge, Gradients, Node, is_grad_enabled
from spec_ref.core.creation import zeros, zeros_like
from spec_ref.core.global_tensors import summed_over_ranks
from spec_ref.core.placement import Placement, broadcast
from spec_ref.core.tape import gradient_edge
from spec_ref.core.tensor import Tensor
from spec_ref.functions.operands import widened
from spec_ref.nn import arguments
from spec_ref.nn.module import Module
from spec_ref.nn.utils.rnn import PackedSequence

__all__ = ["DistributedDataParallel"]

M = TypeVar("M", bound=Module)


def DistributedDataParallel(
    module: M,
    *,
    broadcast_buffers: bool = True,
    broadcast_parameters: bool = True,
    bucket_size: int = 10,
    use_bucket: bool = True,
) -> M:
    """Have each backward pass end by averaging the parameters' gradients over all ranks.

    As in OneFlow it is a function, and returns the very module with hooks on it. Every rank makes
    each call and each backward pass. A trainable parameter that a rank did not use counts there as
    having a gradient of zeros. If each rank's loss is the mean over an equal share of a batch,
    training equals that of one process on the whole batch.

    Args:
        module: its tensors are local, and have the same shapes on every rank.
        broadcast_buffers: before each call, the buffers take the values that they have on rank 0.
        broadcast_parameters: the parameters take those of rank 0 now.
        bucket_size, use_bucket: ways in which OneFlow saves time. They have no effect here.
    """
    if not isinstance(module, Module):
        raise TypeError(f"module must be a Module, got {type(module).__name__}")
    arguments.integer("bucket_size", bucket_size, low=1)
    state = dict((*module.named_parameters(), *module.named_buffers()))
    for name in (name for name, tensor in state.items() if tensor.is_global):
        raise ValueError(f"{name} is global, and global tensors need no DistributedDataParallel")
    own = [(name, tuple(tensor.shape), str(tensor.dtype)) for name, tensor in state.items()]
    first, *others = ranks.world().gather("DistributedDataParallel", own)
    for rank, theirs in enumerate(others, 1):
        if theirs != first:
            odd = sorted(set(first) ^ set(theirs)) or "the order of their tensors"
            raise RuntimeError(f"the modules of ranks 0 and {rank} differ in {odd}")

    if broadcast_parameters:
        _take_first(module.parameters())
    if broadcast_buffers:
        module.register_forward_pre_hook(lambda module, inputs: _take_first(module.buffers()))
    average = Node("average_gradients", partial(_average, weakref.ref(module)), runs_last=True)
    module.register_forward_hook(lambda module, inputs, output: _followed_by(average, output))
    return module


def _take_first(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors if ranks.world().size > 1 else ():
        copies = tensor.detach().to_global(Placement.all(tensor.device.type), broadcast)
        # Through `data`, since an earlier call's backward pass may still be to come.
        tensor.data.copy_(copies.to_local())


def _average(reference: weakref.ref[Module], _: Gradients) -> Gradients:
    """What earlier passes left in a gradient is the same on all ranks, and so stays as it is."""
    module, size = reference(), ranks.world().size
    for parameter in module.parameters() if module is not None else ():
        if parameter.requires_grad:
            if parameter.grad is None:
                parameter.grad = zeros_like(parameter)
            if size > 1:
                parameter.grad.copy_(summed_over_ranks(widened(parameter.grad)) / size)
    return ()


def _followed_by(last: Node, output: Any) -> Any:
    """The same output, but a backward pass through any tensor in it also reaches `last`."""
    follow = partial(_followed_by, last)
    if isinstance(output, Tensor):
        if not (is_grad_enabled() and (edge := gradient_edge(output))):
            return output
        node = Node("data_parallel", lambda dy: (dy[0], zeros(())), [edge, Edge(last, 0)])
        output = output.detach()
        output._history = Edge(node, 0)
    elif isinstance(output, (tuple, list)):
        items = list(map(follow, output))
        output = output._make(items) if hasattr(output, "_make") else type(output)(items)
    elif isinstance(output, dict):
        output = copy.copy(output)
        for key, item in list(output.items()):
            output[key] = follow(item)
    elif isinstance(output, PackedSequence) or dataclasses.is_dataclass(output):
        output = copy.copy(output)
        vars(output).update(follow(vars(output)))
    return output
