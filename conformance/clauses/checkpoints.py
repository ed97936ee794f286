"""flow.save and flow.load. Files to load are built byte by byte, without the reference's writer."""

from __future__ import annotations

import io
import os
import pickle
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import equal, holds, same

clause = Chapter("checkpoint", ["flow"])

TYPES = {
    "float32": ("kFloat", 2),
    "float64": ("kDouble", 3),
    "int8": ("kInt8", 4),
    "int32": ("kInt32", 5),
    "int64": ("kInt64", 6),
    "uint8": ("kUInt8", 7),
    "float16": ("kFloat16", 9),
    "bool": ("kBool", 12),
}
FORMS = {"default": params(), "folder": params(save_as_external_data=True)}


def plain(value: object) -> bytes:
    """The opcodes that make a value, without a pickle's first and last."""
    return pickle.dumps(value, 3)[2:-1]


def instance(module: str, name: str, state: bytes) -> bytes:
    new = pickle.GLOBAL + f"{module}\n{name}\n".encode() + pickle.EMPTY_TUPLE + pickle.NEWOBJ
    return new + state + pickle.BUILD


def mapping(**entries: bytes) -> bytes:
    items = b"".join(plain(key) + value for key, value in entries.items())
    return pickle.EMPTY_DICT + pickle.MARK + items + pickle.SETITEMS


def document(data: bytes) -> bytes:
    whole = mapping(protocol_version=plain(1), __oneflow__=plain(None), data=data)
    return pickle.PROTO + bytes([3]) + whole + pickle.STOP


def write_values(folder: Path, values: np.ndarray) -> None:
    folder.mkdir()
    dims = "".join(f"  dim: {length}\n" for length in values.shape)
    (folder / "meta").write_text(f"shape {{\n{dims}}}\ndata_type: {TYPES[values.dtype.name][0]}\n")
    (folder / "out").write_bytes(values.tobytes())


def stored_at(path: str) -> bytes:
    return instance("oneflow", "Tensor", plain({"path": path}))


def samples(kit: Kit) -> dict[str, np.ndarray]:
    shapes = [(2, 3), (), (4,), (1, 2, 3), (), (3, 1), (5,), (2, 2)]
    return {
        dtype: np.array(kit.random.randint(0, 3, shape) * 41.5, dtype)
        for dtype, shape in zip(TYPES, shapes, strict=True)
    }


def expect_all(kit: Kit, loaded: Any, due: dict[str, np.ndarray]) -> None:
    equal(list(loaded), list(due))
    for name, values in due.items():
        kit.expect(loaded[name], values, values.dtype.name, "cpu")


def new_path(kit: Kit) -> str:
    return kit.named(str(kit.folder() / "saved"), "<a new path>")


@clause("round-trip", "save", "load", cases=FORMS)
def round_trip(kit: Kit, **form: Any) -> None:
    """Tensors of any dtype, shape and strides come back on the CPU with their values and order.
    With save_as_external_data the checkpoint is a folder."""
    due, path = (
        samples(kit) | {"view": kit.normal((3, 4)), "empty": kit.normal((0, 2))},
        new_path(kit),
    )
    state = {
        name: kit.input(v, "permuted" if name == "view" else "dense") for name, v in due.items()
    }
    same(kit.flow.save(state, path, **form), None)
    expect_all(kit, kit.flow.load(path), due)
    holds(
        not form or os.path.isfile(os.path.join(path, "pickled_data")), "a folder with pickled_data"
    )


@clause("structure", "save", "load")
def structure(kit: Kit) -> None:
    """Nested dicts, lists, tuples and plain values come back as they were. So do Parameters, tied
    tensors and a state dict's _metadata."""
    weight, path = kit.nn.Parameter(kit.tensor([1, 2])), new_path(kit)
    state = OrderedDict(w=weight, tied=weight, b=kit.tensor([3]))
    vars(state)["_metadata"] = OrderedDict({"": {"version": 1}})
    notes = {"epoch": 2**40, "rate": 0.1, "name": "运行 1", "shape": (1, [2, None]), 3: True}
    kit.flow.save({"model": state, "notes": notes}, path)
    loaded = kit.flow.load(path)
    model = loaded["model"]
    equal(
        (loaded["notes"], type(model), model._metadata),
        (notes, OrderedDict, vars(state)["_metadata"]),
    )
    equal([isinstance(model[name], kit.nn.Parameter) for name in "wb"], [True, False])
    same(model["tied"], model["w"])
    kit.expect(model["w"], [1, 2], device="cpu")


@clause("module", "save", "load")
def module(kit: Kit) -> None:
    """A module that loads a saved state dict gives the outputs of the one that was saved, and a
    second save to a path replaces the first."""
    saved, fresh = (kit.nn.InstanceNorm2d(2, affine=True).to(kit.device) for _ in range(2))
    x, path = kit.input(kit.normal((1, 2, 3, 4))), new_path(kit)
    kit.flow.save({"other": kit.tensor([1]), **saved.state_dict()}, path)
    kit.assign(saved.weight, [2, -3])
    kit.flow.save(saved.state_dict(), path)
    fresh.load_state_dict(kit.flow.load(path))
    kit.expect(fresh(x), kit.host(saved(x)))


@clause("map-location", "load")
def map_location(kit: Kit) -> None:
    """map_location puts each tensor on a device."""
    path = new_path(kit)
    kit.flow.save({"x": kit.tensor([1, 2])}, path)
    kit.expect(kit.flow.load(path, map_location=kit.device)["x"], [1, 2])


@clause("folder-format", "load")
def folder_format(kit: Kit) -> None:
    """In a folder, the file pickled_data gives each tensor a subfolder, where out has its raw
    values and meta its shape and type."""
    folder, due = kit.folder(), samples(kit)
    for name, values in due.items():
        write_values(folder / f"tensor_{name}", values)
    (folder / "pickled_data").write_bytes(
        document(mapping(**{n: stored_at(f"tensor_{n}") for n in due}))
    )
    expect_all(kit, kit.flow.load(str(folder)), due)


@clause("single-file", "save", "load")
def single_file(kit: Kit) -> None:
    """By default a checkpoint is one pickle, in a file or a stream, where each tensor holds its
    array and the code of its dtype."""
    due, path, stream = samples(kit), Path(new_path(kit)), io.BytesIO()

    def inline(values: np.ndarray) -> bytes:
        dtype = instance("oneflow._oneflow_internal", "dtype", plain(TYPES[values.dtype.name][1]))
        return instance(
            "oneflow", "Tensor", mapping(data=plain(values), dtype=dtype, device=plain("cpu"))
        )

    path.write_bytes(document(mapping(**{name: inline(values) for name, values in due.items()})))
    loaded = kit.flow.load(path)
    expect_all(kit, loaded, due)
    kit.flow.save(loaded, stream)
    kit.flow.save(loaded, path)
    for content in (stream.getvalue(), path.read_bytes()):
        holds(b"__oneflow__" in content, "the key __oneflow__, by which OneFlow knows the file")
        expect_all(kit, kit.flow.load(io.BytesIO(content)), due)


@clause("runs-no-code", "load")
def runs_no_code(kit: Kit) -> None:
    """A checkpoint that names anything but tensors and plain data is a ValueError, and what it
    names is not called."""
    folder = kit.folder()
    call = pickle.GLOBAL + b"os\nmkdir\n" + plain((str(folder / "made"),)) + pickle.REDUCE
    (folder / "pickled_data").write_bytes(document(call))
    for path in (folder, folder / "pickled_data"):
        with kit.raises(ValueError):
            kit.flow.load(str(path))
        holds(not (folder / "made").exists(), "no call of os.mkdir")


@clause(
    "stays-inside", "load", cases={how: params(how=how) for how in ("relative", "absolute", "link")}
)
def stays_inside(kit: Kit, how: str) -> None:
    """A tensor whose path, or a link, leads out of the checkpoint is a ValueError."""
    outside = kit.folder() / "outside"
    folder = outside.with_name("checkpoint")
    write_values(outside, kit.normal(2))
    folder.mkdir()
    if how == "link":
        (folder / "link").symlink_to(outside)
    path = {"relative": "../outside", "absolute": str(outside), "link": "link"}[how]
    (folder / "pickled_data").write_bytes(document(stored_at(path)))
    with kit.raises(ValueError):
        kit.flow.load(str(folder))


@clause("damage", "load")
def damage(kit: Kit) -> None:
    """These are ValueErrors: no checkpoint at the path, a pickle that is cut short, and values
    whose size contradicts their shape."""
    folder, content = kit.folder(), document(stored_at("tensor_0"))
    write_values(folder / "tensor_0", kit.normal(3))
    (folder / "tensor_0" / "out").write_bytes(bytes(8))
    for path, pickled in ((folder / "absent", content), (folder, content[:-9]), (folder, content)):
        (folder / "pickled_data").write_bytes(pickled)
        with kit.raises(ValueError):
            kit.flow.load(str(path))


@clause("failed-save", "save")
def failed_save(kit: Kit) -> None:
    """A save that is refused halfway leaves the earlier checkpoint whole."""
    path = new_path(kit)
    kit.flow.save({"x": kit.tensor([1, 2])}, path)
    with kit.raises(Exception):
        kit.flow.save({"x": kit.tensor([3, 4]), "unsaveable": (n for n in range(1))}, path)
    kit.expect(kit.flow.load(path)["x"], [1, 2], device="cpu")
