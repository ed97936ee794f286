"""RNN, LSTM and GRU, their cells, and the functions that pack their input.

An allowed error grows at each step by the sum of the sizes of a row of weights. So the sweeps keep
those sums small, and `conformance.clauses.recurrent` judges ordinary weights a step at a time.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from math import log, tanh
from typing import Any

import numpy as np

from conformance.model.layer_spec import Example, LayerSpec, Raises
from conformance.model.spaces import Extent, Noise, Point, Sample, Space

GATES = {"RNN": 1, "LSTM": 4, "GRU": 3}
REFUSAL = (AssertionError, RuntimeError, TypeError, ValueError)
# The sum of the sizes of a row of weight_hh, at most.
FEEDBACK = 0.5
WIDTHS = {
    "batch": Extent(3, 2, 256),
    "input_size": Extent(5, 4, 512),
    "hidden_size": Extent(3, 4, 128),
}
SHAPED_BY = ("num_layers", "bias", "batch_first", "bidirectional", "nonlinearity")


def weight_shapes(kind: str, options: Mapping[str, Any], is_cell: bool = False) -> dict[str, Any]:
    """By name, in the order of the state dict."""
    hidden, projected = options["hidden_size"], options.get("proj_size", 0)
    rows, width, shapes = GATES[kind] * hidden, projected or hidden, dict[str, Any]()
    directions = ["", "_reverse"][: 1 + bool(options.get("bidirectional"))]
    for layer in range(options.get("num_layers", 1)):
        inputs = width * len(directions) if layer else options["input_size"]
        own: dict[str, Any] = {"weight_ih": (rows, inputs), "weight_hh": (rows, width)}
        own |= {"bias_ih": (rows,), "bias_hh": (rows,)} if options.get("bias", True) else {}
        own |= {"weight_hr": (projected, hidden)} if projected else {}
        for ending in [""] if is_cell else [f"_l{layer}{direction}" for direction in directions]:
            shapes |= {name + ending: shape for name, shape in own.items()}
    return shapes


def _sample(kind: str, is_cell: bool, point: Point, noise: Noise) -> Sample:
    options = {n: point[n] for n in ("input_size", "hidden_size", *SHAPED_BY) if n in point}
    if point.get("projects") and point["hidden_size"] > 1:
        options["proj_size"] = (point["hidden_size"] + 1) // 2
    state = {}
    for name, shape in weight_shapes(kind, options, is_cell).items():
        reach = (2 if name.startswith("weight_ih") else FEEDBACK) / shape[-1]
        state[name] = noise.uniform(shape, *((-reach, reach) if len(shape) > 1 else (-0.5, 1)))

    batch = () if point["input"] == "unbatched" else (point["batch"],)
    steps = () if is_cell else (point["steps"],)
    is_batch_first = point.get("batch_first") and point["input"] == "padded"
    x = noise.normal((*(batch + steps if is_batch_first else steps + batch), point["input_size"]))
    if point["input"] == "packed":
        lengths = noise.random.randint(1, point["steps"] + 1, point["batch"])
        options["lengths"] = [point["steps"], *sorted(lengths[1:].tolist(), reverse=True)]
    rows = () if is_cell else (point["num_layers"] * (1 + point["bidirectional"]),)
    widths = {"h": options.get("proj_size", point["hidden_size"]), "c": point["hidden_size"]}
    inputs = {
        name: noise.uniform((*rows, *batch, width), -1, 1) if point["has_state"] else None
        for name, width in list(widths.items())[: 1 + (kind == "LSTM")]
    }
    return Sample(options, {"x": x, **inputs}, state)


def _call(flow: Any, x: Any, *state: Any, module: Any, lengths: Any = None) -> tuple[Any, ...]:
    """The state goes in and comes out as its parts. With `lengths`, `x` is packed first."""
    packing, given = flow.nn.utils.rnn, [part for part in state if part is not None]
    source = x if lengths is None else packing.pack_padded_sequence(x, flow.tensor(list(lengths)))
    result = module(source, *([tuple(given)] if len(given) > 1 else given))
    y, *rest = result if isinstance(result, tuple) else (result,)
    parts = (part for item in rest for part in (item if isinstance(item, tuple) else (item,)))
    return y if lengths is None else y.data, *parts


def _elements(kind: str, options: Mapping[str, Any], step: Mapping[str, Any]) -> int:
    """The weights, and each step's gates. A step counts as a thousand, for its time."""
    hidden, inputs = abs(options["hidden_size"]), abs(options["input_size"])
    rows = int(np.prod(step["x"].shape[:-1])) if "x" in step else 0
    steps = max(step["x"].shape[:-1], default=1) if "x" in step else 0
    each = GATES[kind] * hidden * (inputs + 3 * hidden + rows) + 1000 * (steps + 1)
    return each * 2 * abs(options.get("num_layers", 1))


# Their sigmoids and tanhs are simple: sigmoid(log 3) is 3/4, and tanh(log 2) is 3/5.
LOG_2, LOG_3 = log(2), log(3)


def _one_step(kind: str, is_cell: bool) -> Example:
    ending, lead = ("", ()) if is_cell else ("_l0", (1,))
    # Each row takes log 3 and log 2 so many times. The state and the biases then cancel.
    times = {"RNN": [[0, 1]], "LSTM": [[1, 0], [0, 0], [0, 1], [-1, 0]]}
    times["GRU"] = [[0, 0], [1, 0], [0, 1]]
    gates = GATES[kind]
    state: dict[str, Any] = {"weight_ih": times[kind], "weight_hh": [[2]] * gates}
    state |= {"bias_ih": [-0.75] * gates, "bias_hh": [-0.25] * gates}
    inputs = {"x": [LOG_3, LOG_2], "h": [0.5], "c": [0.5]}
    due: dict[str, Any] = {"y": [0.6], "dx": [0, 0.64], "dh": [1.28]}
    if kind == "GRU":  # r is 1/2 and halves the state's 0.75, z is 3/4, and n is 3/5.
        state["bias_ih"] = [-0.75, -0.75, -0.375]
        due = {"y": [0.525], "dx": [-0.01875, 0.16], "dh": [0.75 + 0.06 - 0.0375 + 0.16]}
    elif kind == "LSTM":  # i is 3/4, f is 1/2, g is 3/5, and o is 1/4.
        dc = (1 - tanh(0.7) ** 2) / 4
        di, df, dg, do = dc * 0.6 * 0.1875, dc * 0.125, dc * 0.48, tanh(0.7) * 0.1875
        due = {"y": [tanh(0.7) / 4], "c_n": [0.7], "dx": [di - do, dg], "dc": [dc / 2]}
        due["dh"] = [2 * (di + df + dg + do)]
    call = Sample(
        {"input_size": 2, "hidden_size": 1},
        {
            n: np.reshape(v, (*lead, 1, -1)).tolist()
            for n, v in inputs.items()
            if n != "c" or gates == 4
        },
        {name + ending: values for name, values in state.items()},
    )
    return Example(call, dy=[1], **due)


def _sums(x: Any, h: Any = None, **options: Any) -> Sample:
    """Each state is the input plus the state before, times 2; or in reverse, times 3."""
    sizes = {"input_size": 1, "hidden_size": 1, "bias": False, "nonlinearity": "relu"} | options
    state = {
        name: np.full(shape, 1 if "_ih" in name else 3 if "reverse" in name else 2).tolist()
        for name, shape in weight_shapes("RNN", sizes).items()
    }
    return Sample(sizes, {"x": x, "h": h}, state)


ONE_TWO_THREE = [[[1]], [[2]], [[3]]]
SEQUENCES = {
    "steps": Example(
        _sums(ONE_TWO_THREE, [[[1]]]), y=[3, 8, 19], h_n=[19], dy=[0, 0, 1], dx=[4, 2, 1], dh=[8]
    ),
    "bidirectional": Example(
        _sums(ONE_TWO_THREE, bidirectional=True), y=[1, 34, 4, 11, 11, 3], h_n=[11, 34]
    ),
    "layers": Example(_sums(ONE_TWO_THREE, num_layers=2), y=[1, 6, 23], h_n=[11, 23]),
    "batch-first": Example(_sums(ONE_TWO_THREE, batch_first=True), y=[1, 2, 3], h_n=[1, 2, 3]),
    "packed": Example(
        _sums([[[1], [5]], [[2], [99]]], bidirectional=True, lengths=(2, 1)),
        y=[1, 7, 5, 5, 4, 2],
        h_n=[4, 5, 7, 5],
    ),
}


def _errors(kind: str, is_cell: bool) -> dict[str, Raises]:
    lead = () if is_cell else (1,)

    def call(x: Any = (*lead, 2, 3), state: Any = (*lead, 2, 4), **options: Any) -> Sample:
        shapes = {"x": x, "h": state, "c": state}
        inputs = {
            n: np.ones(s, np.float32) for n, s in shapes.items() if n != "c" or kind == "LSTM"
        }
        return Sample({"input_size": 3, "hidden_size": 4} | options, inputs)

    found = {
        "other-input-size": Raises(REFUSAL, call(x=(*lead, 2, 2))),
        "other-batch-of-state": Raises(REFUSAL, call(state=(*lead, 1, 4))),
        "other-width-of-state": Raises(REFUSAL, call(state=(*lead, 2, 3))),
        "too-many-axes": Raises(REFUSAL, call(x=(*lead, 1, 2, 3))),
    }
    if kind == "RNN":
        found["nonlinearity"] = Raises(REFUSAL, call(nonlinearity="gelu"))
    if not is_cell:
        found["too-few-states"] = Raises(REFUSAL, call(num_layers=2))
        found["dropout-above-1"] = Raises(ValueError, call(dropout=1.5))
        found["projection"] = Raises(ValueError, call(proj_size=4 if kind == "LSTM" else 2))
    return found


FORMULAS = {
    "RNN": "The next h is tanh, or relu, of linear(x) + linear(h).",
    "LSTM": (
        "The four parts of linear(x) + linear(h) are i, f, g and o. The next c is sigmoid(f) * c + "
        "sigmoid(i) * tanh(g), and the next h is sigmoid(o) * tanh of that."
    ),
    "GRU": (
        "The three parts of a = linear(x) and of b = linear(h) are r, z and n. With n = tanh(a_n + "
        "sigmoid(a_r + b_r) * b_n), the next h is n + sigmoid(a_z + b_z) * (h - n)."
    ),
}
ALONG_SEQUENCES = (
    "Each layer takes that step along each sequence, and if it is bidirectional also in reverse. "
    "Its h at each step is the next layer's input. The result is the last layer's h at each step, "
    "and the last state of each layer and direction. A packed sequence ends at its own length."
)


def _declare(kind: str, is_cell: bool) -> None:
    parts = ("h", "c")[: 1 + (kind == "LSTM")]
    choices: dict[str, Any] = {"has_state": [True], "bias": [True, False], **WIDTHS}
    choices |= {"nonlinearity": ["tanh", "relu"]} if kind == "RNN" else {}
    settings: dict[str, Any] = {"input_size": 3, "hidden_size": 4, "bias": False}
    settings |= {"nonlinearity": "relu"} if kind == "RNN" else {}
    worked, statement = {"one-step": _one_step(kind, is_cell)}, FORMULAS[kind]
    if is_cell:
        choices["input"] = ["batch", "unbatched"]
        arguments = "bias=True, " + "nonlinearity='tanh', " * (kind == "RNN")
        arguments += "device=None, dtype=None"
    else:
        choices |= {"input": ["padded", "packed", "unbatched"], "has_state": [True, False]}
        choices |= {"num_layers": [1, 2], "bidirectional": [False, True]}
        choices |= {"batch_first": [False, True], "steps": Extent(3, 2, 32)}
        settings |= {"num_layers": 2, "batch_first": True, "dropout": 0.5, "bidirectional": True}
        arguments = "num_layers=1, bias=True, batch_first=False, dropout=0.0, bidirectional=False"
        statement = f"{statement} {ALONG_SEQUENCES}"
        if kind == "LSTM":
            choices["projects"], settings["proj_size"] = [False, True], 2
            arguments += ", proj_size=0"
            statement += " With a proj_size, weight_hr multiplies each h."
        worked |= SEQUENCES if kind == "RNN" else {}
    typical = {"input_size": 5, "hidden_size": 3}
    LayerSpec(
        path=f"nn.{kind}{'Cell' * is_cell}",
        profile="recurrent",
        own_kernels=("matmul",),
        chapter=kind.lower() + "-cell" * is_cell,
        brief=True,
        statement=statement,
        signatures={
            "__init__": f"input_size, hidden_size, {arguments}",
            "forward": "input, hx=None",
            "reset_parameters": "",
        },
        arguments=typical,
        extra_repr="5, 3",
        parameters=tuple(weight_shapes(kind, typical, is_cell)),
        settings=settings,
        inputs=("x", *parts),
        gradients=("x", *parts),
        outputs=("y", *(f"{part}_n" for part in parts[is_cell:])),
        call=_call,
        axes=("batch", "input_size") if is_cell else ("steps", "batch", "input_size"),
        worked=worked,
        errors=_errors(kind, is_cell),
        elements_made=partial(_elements, kind),
        space=Space(
            build=partial(_sample, kind, is_cell),
            choices=choices,
            # An input of 1024 shuts or opens every gate.
            specials={"x": (0.0, "tiny", 1024.0), "h": (0.0,), "c": (0.0, 1024.0)},
            special_state=False,
        ),
    )


for _kind in GATES:
    _declare(_kind, is_cell=False)
    _declare(_kind, is_cell=True)

LayerSpec(
    path="nn.utils.rnn",
    profile="recurrent",
    is_module=False,
    chapter="packing",
    signatures={
        "PackedSequence": "data, batch_sizes=None, sorted_indices=None, unsorted_indices=None",
        "pack_padded_sequence": "input, lengths, batch_first=False, enforce_sorted=True",
        "pad_packed_sequence": "sequence, batch_first=False, padding_value=0.0, total_length=None",
        "pad_sequence": "sequences, batch_first=False, padding_value=0.0",
        "pack_sequence": "sequences, enforce_sorted=True",
    },
)
