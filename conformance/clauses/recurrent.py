"""What the declarations of the recurrent layers and cells cannot say."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.clauses.loss import unless_refused
from conformance.expected.recurrent import Steps
from conformance.harness import recurrences, runs
from conformance.harness.kit import Kit
from conformance.model.clause import FLOAT32, FLOATS, Chapter, params
from conformance.model.spaces import Sample
from conformance.numerics.checks import equal, holds, same_items, warns
from conformance.numerics.draws import require_share
from conformance.operators.recurrent import GATES, weight_shapes

CELLS = [f"{kind}Cell" for kind in GATES]
layers = Chapter("recurrent", list(GATES), vectors=False)
cells = Chapter("recurrent", CELLS, vectors=False)
every = Chapter("recurrent", [*GATES, *CELLS], vectors=False)
plain = Chapter("recurrent", ["RNN"], vectors=False)

# As a share of the first weights' reach. A row's sizes then add up to several times 1.
GAIN = 1.5


def _kind(kit: Kit) -> str:
    return kit.class_name.removesuffix("Cell")


def _trained(kit: Kit, input_size: int, hidden_size: int, **options: Any) -> Any:
    """Its second gate is mostly open, so an LSTM or a GRU remembers for many steps."""
    module, reach = kit.make(input_size, hidden_size, **options), GAIN / hidden_size**0.5
    for name, parameter in module.named_parameters():
        values = kit.random.uniform(-reach, reach, tuple(parameter.shape))
        if name.startswith("bias_ih") and _kind(kit) != "RNN":
            values[hidden_size : 2 * hidden_size] += 2
        kit.assign(parameter, kit.array(values))
    return module


def _first_state(kit: Kit, module: Any, batch: int) -> list[np.ndarray]:
    rows = module.num_layers * (1 + module.bidirectional)
    widths = [module.proj_size or module.hidden_size] + [module.hidden_size] * (
        _kind(kit) == "LSTM"
    )
    return [kit.noise.uniform((rows, batch, width), -1, 1) for width in widths]


def _called(kit: Kit, module: Any, x: Any, state: Any = ()) -> dict[str, Any]:
    y, last = kit.run(module, x, *([tuple(state)] if len(state) > 1 else state))
    parts = last if _kind(kit) == "LSTM" else [last]
    return {"y": y} | dict(zip(("h_n", "c_n"), parts, strict=False))


@layers(
    "stepwise",
    "forward",
    dtypes=FLOATS,
    cases={
        "long": params(FLOAT32, steps=260),
        "stacked": params(steps=20, num_layers=3, bidirectional=True, batch_first=True),
        "other-cell": params(FLOAT32, steps=40, other=True),
    },
)
def stepwise(kit: Kit, steps: int, other: bool = False, **options: Any) -> None:
    """With ordinary weights and any number of steps, each step follows from the backend's own h of
    the step before. The input of a higher layer is the backend's own output for those below it."""
    others: dict[str, Any] = {"RNN": {"nonlinearity": "relu"}, "LSTM": {"proj_size": 9}}
    others["GRU"] = {"bias": False}
    module = _trained(kit, 7, 24, **options, **others[_kind(kit)] if other else {})
    x = kit.normal((2, steps, 7) if module.batch_first else (steps, 2, 7))
    state = _first_state(kit, module, 2)
    got = _called(kit, module, kit.input(x), list(map(kit.input, state)))
    for name, (own, due) in recurrences.stepwise(kit, module, x, state, kit.host(got["y"])).items():
        runs.expect(kit, name, got[name] if own is None else kit.uploaded(own), due)


@layers(
    "stepwise-backward",
    "forward",
    dtypes=("float32", "float64"),
    cases={"long": params(FLOAT32, steps=140), "short": params(steps=20)},
)
def stepwise_backward(kit: Kit, steps: int) -> None:
    """The gradient goes back through every step. With the identity as weight_ih, the input's
    gradient is that of the gates, and each step's follows from the backend's own of the next."""
    width = GATES[_kind(kit)] * 16
    module = _trained(kit, width, 16)
    kit.assign(module.weight_ih_l0, kit.array(np.eye(width)))
    values = [kit.normal((steps, 2, width)), *_first_state(kit, module, 2)]
    leaves = {f"d{n}": kit.input(v, gradient=True) for n, v in zip("xhc", values, strict=False)}
    x, *state = leaves.values()
    y, dy = _called(kit, module, x, state)["y"], kit.normal((steps, 2, 16), 0.3)
    kit.backward(y, dy)

    cell, weights = recurrences.cell_of(module), recurrences.weights_of(kit, module, "_l0")
    taken = Steps(cell, weights, values[0], [part[0] for part in values[1:]], kit.host(y))
    due = taken.gradients(dy, kit.host(x.grad))
    for name, leaf in (leaves | {f"d{n}": p for n, p in module.named_parameters()}).items():
        runs.expect(kit, name, leaf.grad, due[name].reshape(tuple(leaf.shape)))


@every("initial-state", "__init__", "reset_parameters")
def initial_state(kit: Kit) -> None:
    """The parameters are weight_ih, weight_hh, bias_ih, bias_hh and any weight_hr, for each layer
    and direction in turn. All are drawn uniformly within 1 / sqrt(hidden_size). reset_parameters
    draws them in place."""
    options: dict[str, Any] = {"input_size": 3, "hidden_size": 64}
    if kit.class_name in GATES:
        options |= {"num_layers": 2, "bidirectional": True}
        options |= {"proj_size": 5} if kit.class_name == "LSTM" else {}
    module = kit.make(**options)
    parameters = dict(module.named_parameters())
    if kit.member == "reset_parameters":
        for parameter in parameters.values():
            kit.assign(parameter, np.ones(tuple(parameter.shape), np.float32))
        module.reset_parameters()
        same_items(module.parameters(), parameters.values())
    due = weight_shapes(_kind(kit), options, is_cell=kit.class_name in CELLS)
    equal([(name, tuple(p.shape)) for name, p in parameters.items()], list(due.items()))
    values = np.concatenate([kit.host(p).ravel() for p in parameters.values()]) * 8
    holds(np.abs(values).max() < 1.001, "values within 1 / sqrt(64)")
    for point in (-0.9, 0, 0.9):
        require_share(
            f"values below {point / 8}", (values < point).sum(), values.size, (1 + point) / 2
        )


@every("text", "__repr__")
def text(kit: Kit) -> None:
    """It prints its two sizes, and each other argument that is not its default."""
    shown: dict[str, Any] = {"proj_size": 2} if kit.class_name == "LSTM" else {}
    shown |= {"num_layers": 2} if kit.class_name in GATES else {}
    shown |= {"bias": False}
    if kit.class_name in GATES:
        shown |= {"batch_first": True, "dropout": 0.5, "bidirectional": True}
    shown |= {"nonlinearity": "relu"} if kit.class_name == "RNNCell" else {}
    settings = ", ".join(f"{name}={value}" for name, value in shown.items())
    equal(repr(kit.make(3, 4, **shown)), f"{kit.class_name}(3, 4, {settings})")


@cells("no-state", "forward")
def no_state(kit: Kit) -> None:
    """Without a state, a cell starts from zeros."""
    space = kit.subject.space
    assert space is not None
    for form in space.choices["input"]:
        point = space.usual("") | {"has_state": False, "input": form}
        runs.check(kit, space.build(point, kit.noise))


@layers("unsorted", "forward")
def unsorted(kit: Kit) -> None:
    """Packed sequences may have come in any order. The first and the last state are in that order,
    and each sequence has the results that it would have alone."""
    module, lengths = kit.make(2, 3, bidirectional=True), [2, 4, 1, 3]
    for parameter in module.parameters():
        kit.assign(parameter, kit.noise.uniform(tuple(parameter.shape), -0.3, 0.3))
    x, state = kit.normal((4, 4, 2)), _first_state(kit, module, 4)
    packed = kit.nn.utils.rnn.pack_padded_sequence(kit.input(x), lengths, enforce_sorted=False)
    got = _called(kit, module, packed, list(map(kit.input, state)))
    got["y"] = kit.nn.utils.rnn.pad_packed_sequence(got["y"])[0]

    options = {"input_size": 2, "hidden_size": 3, "bidirectional": True}
    weights = {name: kit.host(parameter) for name, parameter in module.named_parameters()}
    for place, length in enumerate(lengths):
        alone = [x[:length, place], *(part[:, place] for part in state)]
        due = runs.Reference(kit, options).call(weights, alone, training=True)
        for name, output in got.items():
            runs.expect(kit, name, output[: length if name == "y" else None, place], due[name])


@plain("dropout", "forward")
def dropout(kit: Kit) -> None:
    """In training, dropout is applied to the output of each layer but the last, with a new draw at
    each step. It does not touch the state. Eval mode has none."""
    module = kit.make(1, 1, 2, bias=False, dropout=0.75, nonlinearity="relu")
    for name, parameter in module.named_parameters():
        kit.assign(parameter, kit.array([["_ih" in name]]))
    ones = kit.array(np.ones((2, 2048, 1)))
    got = _called(kit, module, kit.input(ones))
    y = kit.host(got["y"])
    kit.expect(got["y"], np.where(y == 0, 0, 4))
    kit.expect(got["h_n"], np.stack([ones[0], y[-1]]))
    require_share("outputs kept", (y != 0).sum(), y.size, 0.25)
    require_share("sequences with both kept", (y != 0).all(0).sum(), 2048, 0.25**2)
    kit.expect(_called(kit, module.eval(), kit.input(ones))["y"], ones)


@layers("lone-dropout", "__init__")
def lone_dropout(kit: Kit) -> None:
    """Dropout with only one layer has no effect, and gives one warning."""
    with warns(1):
        kit.make(2, 3, dropout=0.5)


@plain("fourth-argument", "__init__")
def fourth_argument(kit: Kit) -> None:
    """The fourth argument is bias. nonlinearity is given by name only."""
    equal(list(kit.make(2, 3, 1, False).state_dict()), ["weight_ih_l0", "weight_hh_l0"])


@layers("empty-batch", "forward")
def empty_batch(kit: Kit) -> None:
    """A batch of no sequences gives results of none, or else an exception."""
    inputs = {"x": np.zeros((3, 0, 2), np.float32)}
    with unless_refused():
        runs.check(kit, Sample({"input_size": 2, "hidden_size": 3}, inputs))
