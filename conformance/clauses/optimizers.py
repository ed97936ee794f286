"""SGD, Adam and AdamW. Gradients are set by hand, so most clauses need no backward pass."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from math import sqrt
from typing import Any

import numpy as np

from conformance.clauses import clipping
from conformance.expected.optimizers import adam_step, sgd_step
from conformance.harness.kit import Kit
from conformance.model.clause import FLOATS, Chapter, params
from conformance.numerics.checks import equal, holds, same, same_items
from conformance.numerics.tolerances import Expected

sgd = Chapter("sgd", ["SGD"], vectors=False)
adam = Chapter("adam", ["Adam"], vectors=False)
adamw = Chapter("adamw", ["AdamW"], vectors=False)
both_adams = Chapter("adam", ["Adam", "AdamW"], vectors=False)
optimizer = Chapter("optimizer", ["SGD", "Adam", "AdamW"], vectors=False)

SHAPES = ((3, 37), (), (2, 1, 5))


def _parameters(kit: Kit, shapes: Sequence[tuple[int, ...]] = SHAPES) -> list[Any]:
    return [kit.nn.Parameter(kit.tensor(kit.normal(shape))) for shape in shapes]


def _make(kit: Kit, given: Any, **options: Any) -> Any:
    kit.last_call = kit.call_text(kit.class_name, (kit.named(given, "params"),), options)
    return kit.cls(given, **options)


def _stateful(kit: Kit, **others: Any) -> dict[str, Any]:
    """Settings under which each optimiser has state, and that leave no default to a framework."""
    own = {"momentum": 0.5} if kit.class_name == "SGD" else {}
    return {"lr": 0.1, "weight_decay": 0.0, **own, **others}


def _state(kit: Kit, stepper: Any, number: int) -> dict[str, np.ndarray]:
    """A lone tensor is SGD's buffer, whatever its name. Another clause judges the names."""
    entries = stepper.state_dict()["state"].get(number, {})
    tensors = {n: t for n, t in entries.items() if n != "step" and t is not None}
    if kit.class_name == "SGD" and len(tensors) == 1:
        tensors = {"momentum_buf": tensors.popitem()[1]}
    for tensor in tensors.values():
        kit.on_device(tensor)
    return {name: kit.host(tensor).astype(np.float64) for name, tensor in tensors.items()}


def _gradient(kit: Kit, shape: tuple[int, ...]) -> np.ndarray:
    """Its sizes lie on both sides of eps, but in 16 bits only where their squares can be held."""
    low, high = (0, 1.5) if np.dtype(kit.dtype).itemsize == 2 else (-10, 2)
    return kit.array(10 ** kit.random.uniform(low, high, shape) * kit.random.choice([-1, 1], shape))


def _judged_step(
    kit: Kit, stepper: Any, parameters: list[Any], settings: Sequence[dict[str, Any]], step: int
) -> None:
    """Step on new gradients, and hold each parameter to its `settings`, from its own last state."""
    gradients, due = [_gradient(kit, tuple(p.shape)) for p in parameters], []
    for number, (parameter, options) in enumerate(zip(parameters, settings, strict=True)):
        parameter.grad = kit.tensor(gradients[number])
        value, gradient = (a.astype(np.float64) for a in (kit.host(parameter), gradients[number]))
        given = kit.dtype, value, gradient, _state(kit, stepper, number)
        due.append(
            sgd_step(*given, **options)
            if kit.class_name == "SGD"
            else adam_step(*given, step=step, decouples=kit.class_name == "AdamW", **options)
        )
    stepper.step()
    call = kit.last_call.partition(", step ")[0]
    for number, (parameter, bounds) in enumerate(zip(parameters, due, strict=True)):
        found = _state(kit, stepper, number)
        kit.last_call = f"{call}, step {step}: parameter {number}"
        kit.expect(parameter, bounds.pop("value"))
        equal(sorted(found), sorted(bounds))
        for name, expected in bounds.items():
            kit.last_call = f"{call}, step {step}: {name} of parameter {number}"
            kit.expect_values(found[name], expected)


def _judged_steps(kit: Kit, count: int = 4, **options: Any) -> None:
    stepper = _make(kit, parameters := _parameters(kit), **options)
    for step in range(1, count + 1):
        _judged_step(kit, stepper, parameters, [options] * len(parameters), step)


@sgd(
    "steps",
    "step",
    cases={
        "plain": params(FLOATS, lr=0.1),
        "decay": params(lr=0.1, weight_decay=0.3),
        "momentum": params(FLOATS, lr=0.05, momentum=0.9, weight_decay=0.01),
        "nesterov": params(lr=0.1, momentum=0.8, nesterov=True, weight_decay=0.3),
        "dampening": params(lr=0.1, momentum=0.9, dampening=0.25, weight_decay=0.3),
    },
)
def sgd_steps(kit: Kit, **options: Any) -> None:
    """With g = grad + weight_decay * p, a step takes lr * g off p. With momentum, a buffer that
    starts at 0 becomes momentum * buffer + (1 - dampening) * g, and takes the place of g; with
    nesterov, g + momentum * buffer does."""
    _judged_steps(kit, **options)


@both_adams(
    "steps",
    "step",
    cases={
        "plain": params(FLOATS, lr=0.1, weight_decay=0.0),
        "decay": params(["float32", "float64"], lr=0.1, weight_decay=0.3),
        "settings": params(lr=0.5, betas=(0.6, 0.8), eps=1e-3, weight_decay=0.0),
        "no-memory": params(lr=0.1, betas=(0.0, 0.0), weight_decay=0.0),
        "amsgrad": params(lr=0.1, betas=(0.9, 0.5), amsgrad=True, weight_decay=0.01),
        "uncorrected": params(lr=0.1, do_bias_correction=False, weight_decay=0.0),
        "long": params(count=30, lr=0.1, weight_decay=0.0),
    },
)
def adam_steps(kit: Kit, **options: Any) -> None:
    """Running means m of g and v of its square start at 0, and keep the shares betas of their old
    values. Step t takes lr * (m / (1 - beta1**t)) / (sqrt(v / (1 - beta2**t)) + eps) off p. With
    amsgrad the largest v so far takes the place of v. Adam's g is grad + weight_decay * p. AdamW's
    is grad, and it takes lr * weight_decay * p off p as well."""
    _judged_steps(kit, **options)


def _from_one(kit: Kit, due: Sequence[float], gradients: Any = None, **options: Any) -> None:
    """A parameter goes from 1 through `due`. By default its gradient is that of its square."""
    parameter = kit.nn.Parameter(kit.tensor([1.0]))
    stepper = _make(kit, [parameter], **options)
    for step, value in enumerate(due):
        gradient = 2 * kit.host(parameter).item() if gradients is None else gradients[step]
        if gradient is not None:
            parameter.grad = kit.tensor([gradient])
        stepper.step()
        kit.expect(parameter, Expected([value], 1e-4 * abs(value - 1)))


@sgd(
    "worked",
    "step",
    cases={
        "default": params(due=[0.9], gradients=[100]),
        "plain": params(due=[0.5, 0.25], lr=0.25),
        "decay": params(due=[0.75, 0.5625], lr=0.1, weight_decay=0.5),
        "momentum": params(due=[0.8, 0.46], lr=0.1, momentum=0.9),
        "nesterov": params(due=[0.62, 0.2224], lr=0.1, momentum=0.9, nesterov=True),
        "dampening": params(due=[0.9, 0.72], lr=0.1, momentum=0.9, dampening=0.5),
        "maximize": params(due=[1.2, 1.62], lr=0.1, momentum=0.9, maximize=True),
        "maximize-plain": params(due=[1.2, 1.44], lr=0.1, maximize=True),
        "maximize-decay": params(due=[1.25], lr=0.1, momentum=0.9, weight_decay=0.5, maximize=True),
    },
)
def sgd_worked(kit: Kit, **arguments: Any) -> None:
    """Steps on p**2 from 1 give the worked values. The first step is damped too. With maximize the
    whole step goes the other way, decay included."""
    _from_one(kit, **arguments)


# A first gradient of 2 makes both means 1. The corrections are (1/2, 1/4), and then (3/4, 7/16).
ROUND = {"lr": 0.1, "betas": (0.5, 0.75), "eps": 2.0, "weight_decay": 0.0}


@both_adams(
    "worked",
    "step",
    cases={
        "plain": params(due=[0.95, 0.95 - 0.2 / 3 / (sqrt(12 / 7) + 2)], gradients=[2, 0], **ROUND),
        "amsgrad": params(
            due=[0.95, 0.95 - 0.2 / 3 / (sqrt(16 / 7) + 2)], gradients=[2, 0], amsgrad=True, **ROUND
        ),
        "uncorrected": params(due=[1 - 0.1 / 3], do_bias_correction=False, **ROUND),
        "missed-step": params(
            due=[1, 1 - 0.4 / 3 / (sqrt(16 / 7) + 2)], gradients=[None, 2], **ROUND
        ),
        "zero-gradient": params(due=[1], gradients=[0], weight_decay=0.0),
        "default": params(due=[0.5], lr=0.5),
    },
)
def adam_worked(kit: Kit, **arguments: Any) -> None:
    """Steps from 1 give the worked values. By default there is no decay. The corrections count all
    the optimiser's steps, even those at which a parameter had no gradient."""
    _from_one(kit, **arguments)


@adam("worked-decay", "step")
def adam_decay(kit: Kit) -> None:
    """The decay joins the gradient, and so passes through the means."""
    _from_one(kit, [0.95], [1.5], **ROUND | {"weight_decay": 0.5})


@adamw("worked-decay", "step")
def adamw_decay(kit: Kit) -> None:
    """The decay is lr * weight_decay of the old value, and stays out of the means."""
    _from_one(kit, [0.9], [2], **ROUND | {"weight_decay": 0.5})


@optimizer("groups", "__init__", "add_param_group")
def groups(kit: Kit) -> None:
    """A group has its own settings, and else the optimiser's. A change to a group's "lr" holds from
    the next step."""
    parameters, defaults = _parameters(kit), _stateful(kit)
    own: list[dict[str, Any]] = [{}, {"lr": 0.5}, {"weight_decay": 0.25}]
    given = [{"params": [p], **settings} for p, settings in zip(parameters, own, strict=True)]
    at_first = 3 if kit.member == "__init__" else 1
    stepper = _make(kit, given[:at_first], **defaults)
    for group in given[at_first:]:
        stepper.add_param_group(group)
    holds(isinstance(stepper, kit.flow.optim.Optimizer), "an instance of optim.Optimizer")
    equal([group["lr"] for group in stepper.param_groups], [0.1, 0.5, 0.1])
    for step in (1, 2, 3):
        _judged_step(kit, stepper, parameters, [defaults | settings for settings in own], step)
        stepper.param_groups[0]["lr"] = own[0]["lr"] = 0.01 * step


@optimizer("group-parameters", "__init__")
def group_parameters(kit: Kit) -> None:
    """The parameters may come from an iterator. Their group lists them under "params"."""
    parameters = _parameters(kit)
    (group,) = _make(kit, iter(parameters), lr=0.1).param_groups
    same_items(group["params"], parameters)


@optimizer("errors", "__init__", "add_param_group")
def errors(kit: Kit) -> None:
    """These are refused: a negative lr or weight_decay, a momentum below 0 or a beta of 1, a tensor
    that is not a leaf, and a parameter that is already in another group."""
    parameter, other = _parameters(kit)[:2]
    if kit.member == "__init__":
        own = {"momentum": -0.5} if kit.class_name == "SGD" else {"betas": (0.9, 1.0)}
        for options in ({"lr": -0.1}, {"weight_decay": -0.1}, own):
            with kit.raises(AssertionError, ValueError):
                _make(kit, [parameter], **options)
        return
    for stray in (parameter, other * 2):
        with kit.raises(ValueError):
            _make(kit, [parameter], lr=0.1).add_param_group({"params": [stray]})


@optimizer("untouched", "step")
def untouched(kit: Kit) -> None:
    """A step changes no gradient, and no parameter whose gradient is None, not even by decay. It
    works in each parameter's own memory, and leaves it a leaf."""
    used, idle = _parameters(kit, [(5,), (5,)])
    alias, before, gradient = used.detach(), kit.host(idle), kit.normal(5)
    stepper = _make(kit, [idle, used], **_stateful(kit, weight_decay=0.5))
    used.grad = kit.tensor(gradient)
    for _ in range(2):
        same(stepper.step(), None)
    kit.expect(used.grad, gradient)
    kit.expect(idle, before)
    kit.expect(alias, kit.host(used))
    equal((idle.grad, used.is_leaf, used.requires_grad), (None, True, True))


@optimizer("closure-backward", "step")
def closure_backward(kit: Kit) -> None:
    """step calls a closure once, with gradients enabled, steps on the gradients that it leaves, and
    returns its result."""
    parameter, losses = kit.nn.Parameter(kit.tensor([1.0])), []

    def closure() -> Any:
        losses.append((parameter * parameter).sum())
        losses[-1].backward()
        return losses[-1]

    stepper = _make(kit, [parameter], **_stateful(kit))
    same_items([stepper.step(closure)], losses)
    kit.expect(parameter, Expected([0.8 if kit.class_name == "SGD" else 0.9], 1e-5))


@optimizer(
    "zero-grad",
    "zero_grad",
    cases={
        "default": params(),
        "zeros": params(set_to_none=False),
        "none": params(set_to_none=True),
    },
)
def zero_grad(kit: Kit, **named: bool) -> None:
    """Each group's gradients become zeros, even if they were NaN, or None with set_to_none. One
    that is None stays so."""
    *used, idle = _parameters(kit, [(2,)] * 3)
    for parameter in used:
        parameter.grad = kit.tensor([1, np.nan])
    _make(kit, [{"params": [used[0], idle]}, {"params": used[1:]}], lr=0.1).zero_grad(**named)
    same(idle.grad, None)
    for parameter in used:
        if named.get("set_to_none"):
            same(parameter.grad, None)
        else:
            kit.expect(parameter.grad, [0, 0])


@optimizer("clip-grad", "clip_grad")
def clip_grad(kit: Kit) -> None:
    """A group with clip_grad_max_norm and clip_grad_norm_type is clipped on its own, as
    clip_grad_norm_ does it. Any other is left alone."""
    clipped, free = clipping.with_gradients(kit, [kit.array([3, -4]), kit.array([30, 40])])
    limits = {"clip_grad_max_norm": 0.5, "clip_grad_norm_type": 2.0}
    _make(kit, [{"params": [clipped], **limits}, {"params": [free]}], lr=0.1).clip_grad()
    kit.expect(clipped.grad, Expected([0.3, -0.4], 1e-6))
    kit.expect(free.grad, [30, 40])


@optimizer("state-names", "state_dict")
def state_names(kit: Kit) -> None:
    """It has "param_groups", in which numbers stand for the parameters, and "state". That has the
    number of steps as "step", and for each parameter SGD's momentum_buf, or Adam's exp_avg and
    exp_avg_sq."""
    parameters = clipping.with_gradients(kit, [kit.normal(2) for _ in range(3)])
    stepper = _make(kit, [{"params": parameters[:2]}, {"params": parameters[2:]}], **_stateful(kit))
    stepper.step()
    stepper.step()
    saved = stepper.state_dict()
    equal(sorted(saved), ["param_groups", "state"])
    equal([group["params"] for group in saved["param_groups"]], [[0, 1], [2]])
    names = ["momentum_buf"] if kit.class_name == "SGD" else ["exp_avg", "exp_avg_sq"]
    found = {
        key: value if key == "step" else sorted(value) for key, value in saved["state"].items()
    }
    equal(found, {"step": 2, 0: names, 1: names, 2: names})


@optimizer("resume", "load_state_dict", cases={"copy": params(), "file": params(saves=True)})
def resume(kit: Kit, saves: bool = False) -> None:
    """An optimiser that loads another's state, also by way of save and load, takes over its
    settings, its running tensors and its count of steps."""
    parameters, options = _parameters(kit), _stateful(kit, lr=0.3)
    first = _make(kit, parameters, **options)
    for step in (1, 2):
        _judged_step(kit, first, parameters, [options] * 3, step)
    if saves:
        kit.flow.save(first.state_dict(), path := str(kit.folder() / "optimizer"))
    state = kit.flow.load(path) if saves else copy.deepcopy(first.state_dict())
    twins = [kit.nn.Parameter(parameter.detach().clone()) for parameter in parameters]
    second = _make(kit, twins, **_stateful(kit))
    second.load_state_dict(state)
    for number in range(3):
        found, due = (_state(kit, stepper, number) for stepper in (second, first))
        equal(*({name: a.tolist() for name, a in arrays.items()} for arrays in (found, due)))
    _judged_step(kit, second, twins, [options] * 3, 3)


@optimizer("other-groups", "load_state_dict")
def other_groups(kit: Kit) -> None:
    """State for another number of groups, or of parameters in a group, is a ValueError."""
    parameters = _parameters(kit)
    for given in (parameters[:2], [{"params": parameters[:2]}, {"params": parameters[2:]}]):
        state = _make(kit, given, lr=0.1).state_dict()
        with kit.raises(ValueError):
            _make(kit, parameters, lr=0.1).load_state_dict(state)
