"""Works through a folder of vectors from its manifest alone, as a vendor's simulator would."""

import json

import numpy as np

from spec_ref.kernels.crop_mirror_normalize import Crop
from spec_ref.kernels.instance_norm import RunningStatistics
from spec_ref.kernels.introspection import argument_types
from spec_ref.kernels.observer import Observation
from spec_ref.kernels.operators import OPERATORS
from spec_ref.kernels.quantization import Scheme
from spec_ref.kernels.resample import Axis


def _by_declaration(kernels, name, known):
    operator = next(o for o in OPERATORS.values() if name in (k.name for k in o.kernels))
    for key, value in known.items():
        if isinstance(value, list):
            known[key] = tuple(
                argument_types(operator)[0](**v) if isinstance(v, dict) else v for v in value
            )
    known["parameter_gradients"] = True

    def call(kernel):
        return getattr(kernels, kernel.name)(*map(known.get, kernel.parameters))

    if name == operator.forward.name:
        y = call(operator.forward)
        return known | dict(zip(operator.outputs, y if isinstance(y, tuple) else [y], strict=False))
    if operator.saves:
        _, known["saved"] = call(operator.forward)
    names = [f"d{operator.forward.parameters[place]}" for place in operator.gradient_places]
    found = call(operator.backward)
    return dict(zip(names, found if len(names) > 1 else [found], strict=True))


def _outputs(kernels, entry, given):
    name, arguments, x = entry["kernel"], dict(entry["arguments"]), given.get("x")
    if name.startswith("instance_norm"):
        state = {key: given[key] for key in ("running_mean", "running_var") if key in given}
        momentum, frozen = arguments.get("momentum", 0), arguments["frozen"]
        running = RunningStatistics(*state.values(), momentum, frozen) if state else None
        weight, bias = given.get("weight"), given.get("bias", given.get("weight"))
        y, saved = kernels.instance_norm_forward(x, weight, bias, arguments["eps"], running)
        if name.endswith("forward"):
            return {"y": y, **state}
        gradients = kernels.instance_norm_backward(given["dy"], x, weight, saved, True)
        return dict(zip(("dx", "dweight", "dbias"), gradients, strict=True))
    if name.startswith("resample"):
        axes, (source,) = tuple(Axis(**axis) for axis in arguments["axes"]), given.values()
        return dict.fromkeys(entry["outputs"], getattr(kernels, name)(source, axes))
    if name == "crop_mirror_normalize":
        arguments |= {key: tuple(arguments[key]) for key in ("mean", "std")}
        crop = Crop(**arguments, dtype=np.dtype(entry["outputs"]["y"]["dtype"]))
        return {"y": kernels.crop_mirror_normalize(given["images"], given.get("mirror"), crop)}
    if name == "quantize":
        restore, constants = arguments.pop("restore"), (given["scale"], given.get("zero_point"))
        return {"y": kernels.quantize(x, *constants, Scheme(**arguments), restore)}
    if not name.startswith("observe"):
        return _by_declaration(kernels, name, arguments | given)
    how = Observation(**arguments) if name == "observe" else Scheme(**arguments)
    scale, zero_point = getattr(kernels, name)(*given.values(), how)
    return given | {"scale": scale, "zero_point": zero_point}


@np.errstate(all="ignore")
def simulate(folder, kernels):
    for entry in json.loads((folder / "manifest.json").read_text())["vectors"]:
        with np.load(folder / entry["file"]) as arrays:
            given = {
                name: kernels.from_host(arrays[name].view(input["dtype"]), 0)
                for name, input in entry["inputs"].items()
            }
        outputs = _outputs(kernels, entry, given)
        for name in entry["outputs"]:
            kernels.to_host(outputs[name]).tofile(folder / "outputs" / f"{entry['id']}.{name}.bin")
