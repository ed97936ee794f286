"""Module: casting, moving and making global."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.module_trees import (
    clause,
    give_gradients,
    noting,
    plain,
    snapshot,
    tensors,
    with_extra_state,
)
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.numerics.checks import equal, holds, same, same_items

CASTS = {"half": "float16", "float": "float32", "double": "float64"}


def assorted(kit: Kit) -> Any:
    """Furnished, and with integers, a non-persistent buffer, ties, and a plain tensor."""
    module = with_extra_state(kit)
    module.register_buffer("count", kit.tensor([7], "int64"))
    module.register_buffer("scratch", kit.tensor([8]), persistent=False)
    module.child.tied = module.w
    module.loose = kit.tensor([9], device="cpu")
    return module


def expect_state(
    kit: Kit, module: Any, values: dict[str, Any], dtype: str, device: str = ""
) -> None:
    """For a module that was assorted, and is now converted."""
    equal(list(tensors(module)), list(values))
    for name, tensor in tensors(module).items():
        is_integer = name in ("count", "num_batches_tracked")
        kit.expect(tensor, values[name], "int64" if is_integer else dtype, device)
    for parameter in module.parameters():
        holds(isinstance(parameter, kit.nn.Parameter), "a parameter stays a Parameter")
        equal((parameter.is_leaf, parameter.requires_grad), (True, True))
    same(module.child.tied, module.w)
    kit.expect(module.loose, [9], "float32", "cpu")


@clause("apply-to-tensors", "_apply")
def apply_to_tensors(kit: Kit) -> None:
    """_apply converts the children, the parameters and then the buffers, and returns the module. A
    parameter stays the same leaf with the same requires_grad; a buffer's slot gets the result."""
    module = with_extra_state(kit)
    module.child.v.requires_grad = False
    before, old = snapshot(kit, module), tensors(module)
    met: list[Any] = []

    def doubled(tensor: Any) -> Any:
        met.append(kit.host(tensor).tolist())
        return tensor * 2

    same(module._apply(doubled), module)
    order = ["child.v", "child.c", *kit.subject.parameters, "w", *kit.subject.buffers, "b"]
    equal(met, [before[name] for name in order])
    equal(snapshot(kit, module), {name: np.multiply(v, 2).tolist() for name, v in before.items()})
    same_items([module.w, module.child.v], [old["w"], old["child.v"]])
    equal(
        (module.w.is_leaf, module.w.requires_grad, module.child.v.requires_grad),
        (True, True, False),
    )
    kit.expect(old["b"], [3, 4])


@clause("apply-keeps-ties", "_apply")
def apply_keeps_ties(kit: Kit) -> None:
    """A tensor that fills several slots is converted once, and still fills them all."""
    module = with_extra_state(kit)
    module.child.tied = module.w
    module.child.register_buffer("tied_buffer", module.b)
    module._apply(lambda tensor: tensor * 2)
    same_items([module.child.tied, module.child.tied_buffer], [module.w, module.b])
    kit.expect(module.w, [2, 4])
    kit.expect(module.b, [6, 8])


@clause("apply-two-parents", "_apply")
def apply_two_parents(kit: Kit) -> None:
    """The tensors of a module with two parents are converted once."""
    module = with_extra_state(kit)
    module.other = kit.nn.Module()
    module.other.child = module.child
    module._apply(lambda tensor: tensor * 2)
    kit.expect(module.child.v, [10])
    kit.expect(module.child.c, [12])


@clause("apply-after-error", "_apply")
def apply_after_error(kit: Kit) -> None:
    """A conversion that fails midway does not make a later one pass over any tensor."""
    module = assorted(kit)
    before, last = snapshot(kit, module), module.scratch
    with kit.raises(ZeroDivisionError):
        module._apply(lambda tensor: 1 / 0 if tensor is last else tensor)
    expect_state(kit, module.double(), before, "float64")


@clause("convert-gradients", "_apply", "double", "cpu", "to")
def convert_gradients(kit: Kit) -> None:
    """A conversion converts each parameter's gradient too."""
    module = with_extra_state(kit)
    give_gradients(module)
    arguments = {"_apply": [lambda tensor: tensor.double()], "to": [kit.flow.float64]}
    getattr(module, kit.member)(*arguments.get(kit.member, []))
    dtype, device = ("float32", "cpu") if kit.member == "cpu" else ("float64", "")
    kit.expect(module.w.grad, [3, 3], dtype, device)
    kit.expect(module.child.v.grad, [2], dtype, device)


@clause("cast", *CASTS)
def cast(kit: Kit) -> None:
    """The method rounds every floating parameter and buffer, persistent or not, to its dtype, and
    returns the module. Integers and plain attributes are left alone."""
    for start in sorted(CASTS.keys() - {kit.member}):
        module = assorted(kit)
        getattr(module, start)()
        module.register_buffer("inexact", kit.tensor([0.1, 1 / 3, 2049.5], CASTS[start]))
        w, due = module.w, snapshot(kit, module)
        due["inexact"] = np.array(due["inexact"], CASTS[kit.member])
        same(getattr(module, kit.member)(), module)
        same(module.w, w)
        expect_state(kit, module, due, CASTS[kit.member])


@clause("to-cpu", "cpu")
def to_cpu(kit: Kit) -> None:
    """cpu moves every parameter and buffer to the CPU, and returns the module."""
    module = assorted(kit)
    before = snapshot(kit, module)
    same(module.cpu(), module)
    expect_state(kit, module, before, "float32", "cpu")


@clause("to-cuda", "cuda")
def to_cuda(kit: Kit) -> None:
    """cuda moves every parameter and buffer to a GPU, by default the first, and returns the
    module; an int is the GPU's index. Without a GPU it is a RuntimeError that changes nothing."""
    for arguments in ([], [0], [kit.flow.device("cuda:0")]):
        module = assorted(kit).cpu()
        before = snapshot(kit, module)
        if kit.flow.cuda.is_available():
            same(module.cuda(*arguments), module)
            expect_state(kit, module, before, "float32", "cuda:0")
        else:
            with kit.raises(RuntimeError):
                module.cuda(*arguments)
            expect_state(kit, module, before, "float32", "cpu")


def expect_forms(kit: Kit, forms: list[tuple[tuple[Any, ...], dict[str, Any], str, str]]) -> None:
    """Each form is the arguments of ``to``, and the dtype and device due, starting from the CPU."""
    for args, kwargs, dtype, device in forms:
        module = assorted(kit).cpu()
        before = snapshot(kit, module)
        same(kit.run(module.to, *args, **kwargs), module)
        expect_state(kit, module, before, dtype, device)


@clause("to", "to")
def to(kit: Kit) -> None:
    """to takes a device, a dtype, both, or a tensor that has them, and returns the module. It
    moves every parameter and buffer, and casts only the floating ones."""
    double, device = kit.flow.float64, kit.device
    forms: list[Any] = [
        ((device,), {}, "float32", ""),
        ((kit.flow.device(device),), {}, "float32", ""),
        ((), {"device": device}, "float32", ""),
        ((double,), {}, "float64", "cpu"),
        ((), {"dtype": kit.flow.float16}, "float16", "cpu"),
        ((device, double), {}, "float64", ""),
        ((device,), {"dtype": double}, "float64", ""),
        ((), {"device": device, "dtype": double}, "float64", ""),
        ((kit.tensor([0], "float64"),), {}, "float64", ""),
        ((), {"tensor": kit.tensor([0], "float64")}, "float64", ""),
    ]
    expect_forms(kit, forms)


@Chapter("module", ["InstanceNorm2d"], vectors=False)("to-bfloat16", "to", dtypes=("bfloat16",))
def to_bfloat16(kit: Kit) -> None:
    """to casts to bfloat16 by rounding to nearest, ties to even, and keeps float32's range."""
    step = 2.0**-8  # Half the distance between two values, from 1 to 2.
    given = [1 + step, 1 + 3 * step, -1 - 1.25 * step, 2 - step / 2, 2.0**100, 2.0**-100, np.inf]
    due = [1, 1 + 4 * step, -1 - 2 * step, 2, 2.0**100, 2.0**-100, np.inf]
    module = kit.module().float()
    # A NaN whose payload lies in the bits that are dropped.
    nan = np.array([0x7F800001], np.uint32).view(np.float32)
    module.register_buffer("probe", kit.tensor(np.append(np.array(given, np.float32), nan)))
    same(module.to(kit.flow.bfloat16), module)
    kit.expect(module.probe, [*due, np.nan])
    kit.expect(module.weight, [1, 1])
    kit.expect(module.num_batches_tracked, 0, "int64")
    kit.expect(module.float().probe, [*due, np.nan], "float32")


@clause("to-none", "to")
def to_none(kit: Kit) -> None:
    """In to, a device or dtype that is None or absent is left unchanged."""
    forms: list[Any] = [
        ((), {}, "float32", "cpu"),
        ((None,), {}, "float32", "cpu"),
        ((), {"device": None, "dtype": kit.flow.float64}, "float64", "cpu"),
        ((kit.device,), {"dtype": None}, "float32", ""),
    ]
    expect_forms(kit, forms)


@clause("to-refuses", "to")
def to_refuses(kit: Kit) -> None:
    """In to, a dtype that is not floating is a TypeError, also by way of a tensor, and an unknown
    device a RuntimeError. Nothing is changed."""
    module = assorted(kit)
    before = snapshot(kit, module)
    for args in [(kit.flow.int64,), ("cpu", kit.flow.int32), (kit.tensor([1], "int64", "cpu"),)]:
        with kit.raises(TypeError):
            kit.run(module.to, *args)
    with kit.raises(RuntimeError):
        module.to("no_such_device")
    expect_state(kit, module, before, "float32")


@clause("to-lone-argument", "to")
def to_lone_argument(kit: Kit) -> None:
    """A lone argument of to that is no device, dtype or tensor is a ValueError."""
    with kit.raises(ValueError):
        with_extra_state(kit).to(1.5)


@clause("to-other-forms", "to")
def to_other_forms(kit: Kit) -> None:
    """These are TypeErrors: an unknown keyword, a dtype before a device, a dtype or memory format
    as text, a device given twice, and a dtype beside a tensor."""
    module, double = with_extra_state(kit), kit.flow.float64
    calls: list[tuple[list[Any], dict[str, Any]]] = [
        ([], {"bogus": 1}),
        ([double], {"device": "cpu"}),
        ([], {"dtype": "float64"}),
        ([], {"memory_format": "channels_last"}),
        (["cpu"], {"device": "cpu"}),
        ([kit.tensor([1])], {"dtype": double}),
        (["cpu", double, "cpu"], {}),
    ]
    for args, kwargs in calls:
        with kit.raises(TypeError):
            module.to(*args, **kwargs)
    kit.expect(module.w, [1, 2])


@clause("to-empty", "to_empty")
def to_empty(kit: Kit) -> None:
    """to_empty gives each tensor new storage on the device, with its shape, dtype and ties, and
    returns the module. The device is a keyword only."""
    module = assorted(kit).cpu()
    w, old_buffer = module.w, module.b
    kinds = {name: (tuple(t.shape), t.dtype) for name, t in tensors(module).items()}
    same(module.to_empty(device=kit.device), module)
    equal({name: (tuple(t.shape), t.dtype) for name, t in tensors(module).items()}, kinds)
    for tensor in tensors(module).values():
        kit.on_device(tensor)
    same_items([module.w, module.child.tied, module.w.requires_grad], [w, w, True])
    kit.assign(module.b, [0, 0])
    kit.expect(old_buffer, [3, 4], device="cpu")
    with kit.raises(TypeError):
        module.to_empty("cpu")


@clause("memory-format-default", "to_memory_format")
def memory_format_default(kit: Kit) -> None:
    """to_memory_format is there to be overridden: it changes nothing, and returns None."""
    log: list[Any] = []
    module = assorted(kit)
    module.watcher = plain(kit, to_memory_format=noting(log))
    before = snapshot(kit, module)
    same(module.to_memory_format(kit.flow.channels_last), None)
    expect_state(kit, module, before, "float32")
    equal(log, [])


@clause("memory-format-walk", "_to_memory_format", "to")
def memory_format_walk(kit: Kit) -> None:
    """_to_memory_format, which to(memory_format=) uses, calls each module's to_memory_format,
    children first, and returns the module. Shapes and values do not change."""
    log: list[Any] = []
    module, wanted = with_extra_state(kit, to_memory_format=noting(log)), kit.flow.channels_last
    module.child.watcher = plain(kit, to_memory_format=noting(log))
    before = snapshot(kit, module)
    same(getattr(module, kit.member)(memory_format=wanted), module)
    equal(log, [(module.child.watcher, wanted), (module, wanted)])
    equal(snapshot(kit, module), before)


@clause("to-format-and-dtype", "to")
def to_format_and_dtype(kit: Kit) -> None:
    """The keywords dtype and memory_format of to combine."""
    both = {"dtype": kit.flow.float64, "memory_format": kit.flow.contiguous_format}
    expect_forms(kit, [((), both, "float64", "cpu")])


@clause("to-consistent", "to_consistent")
def to_consistent(kit: Kit) -> None:
    """to_consistent is always a RuntimeError that points to to_global."""
    text = ".to_consistent has been removed, please use .to_global instead"
    with kit.raises(RuntimeError, naming=(text,)):
        kit.module().to_consistent()
    with kit.raises(RuntimeError, naming=(text,)):
        kit.module().to_consistent(1, sbp=2)
