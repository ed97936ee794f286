"""The folder of vectors: ``manifest.json``, ``vectors/ID.npz``, and a simulator's ``outputs``."""

from __future__ import annotations

import json
import math
import os
import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import spec_ref
from conformance import corpus
from conformance.files import array_files
from conformance.files.text import cause, parsed, read_listing
from conformance.model.clause import Case
from conformance.numerics.checks import Mismatch, shown
from conformance.numerics.tolerances import Expected, compare
from conformance.vectors.recording import Vector
from spec_ref.backend import ALL_FLOAT_DTYPES
from spec_ref.drafts import drafted
from spec_ref.kernels.floats import BFLOAT16

FORMAT_VERSION = 1
MANIFEST, VECTORS, OUTPUTS = "manifest.json", "vectors", "outputs"
EXACT_DTYPES = ("int64", "bool")
"""Of the outputs that are indices or truth values."""

Entry = dict[str, Any]


def _file_name(case: Case) -> str:
    return re.sub(r"[^\w.+-]", "_", case.id)


@cache
def _cases_by_file_name() -> dict[str, Case]:
    return {_file_name(case): case for case in corpus.all_cases().values()}


def case_of(entry: Entry) -> Case | None:
    return _cases_by_file_name().get(entry["id"].rpartition("-")[0])


def write_vector(folder: Path, case: Case, number: int, vector: Vector) -> Entry:
    """Returns its entry in the manifest."""
    id = f"{_file_name(case)}-{number}"
    arrays = {name: array_files.storable(array) for name, array in vector.inputs.items()}
    for name, (values, allowed, _) in vector.outputs.items():
        arrays[f"expected_{name}"] = np.asarray(values, np.float64)
        finite = np.nan_to_num(np.asarray(allowed, np.float64), nan=0, posinf=0)
        arrays[f"allowed_{name}"] = np.broadcast_to(finite, np.shape(values))
    dense: Any = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    np.savez(folder / VECTORS / f"{id}.npz", **dense)
    return {
        "id": id,
        "clause": case.clause.id,
        "kernel": vector.kernel,
        "file": f"{VECTORS}/{id}.npz",
        "arguments": vector.arguments,
        "inputs": {n: {"dtype": a.dtype.name, "shape": a.shape} for n, a in vector.inputs.items()},
        "outputs": {
            name: {
                "dtype": own
                if (own := np.asarray(due.values).dtype.name) in EXACT_DTYPES
                else vector.dtype,
                "shape": np.shape(due.values),
                "expected": f"expected_{name}",
                "allowed": f"allowed_{name}",
            }
            for name, due in vector.outputs.items()
        },
    }


def write_manifest(folder: Path, entries: list[Entry], cases: list[Case], left_out: int) -> None:
    manifest = {
        "version": FORMAT_VERSION,
        "suite_version": spec_ref.__version__,
        "corpus_hash": corpus.fingerprint({case.profile for case in cases}),
        "large_vectors_left_out": left_out,
        "clauses": {case.clause.id: case.clause.statement for case in cases},
        "vectors": entries,
    }
    with drafted(folder / MANIFEST) as file:
        file.write(json.dumps(manifest, indent=1, allow_nan=False).encode())


def read_manifest(folder: Path) -> dict[str, Any]:
    """A ValueError says what is wrong. Each of its vectors is for `check_entry` to judge."""
    path = folder / MANIFEST
    text = read_listing(path)
    try:
        manifest = parsed(text, json.loads)
        if (version := manifest["version"]) == FORMAT_VERSION:
            if not (
                isinstance(manifest["vectors"], list) and isinstance(manifest["clauses"], dict)
            ):
                raise ValueError("its vectors are not a list, or its clauses are not by id")
            return manifest
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a manifest of vectors: {cause(error)}") from None
    raise ValueError(f"{path} has version {shown(version)}; this reads {FORMAT_VERSION}")


def check_entry(entry: Entry, clauses: dict[str, str]) -> None:
    name = "a vector"
    try:
        name = entry["id"]
        texts = [name, entry["kernel"], entry["file"], clauses[entry["clause"]]]
        for output, due in entry["outputs"].items():
            texts += [due["expected"], due["allowed"]]
            if due["dtype"] not in (*ALL_FLOAT_DTYPES, *EXACT_DTYPES):
                raise ValueError(f"the dtype of {output} is {shown(due['dtype'])}")
            shape = due["shape"]
            if not (isinstance(shape, list) and all(type(n) is int and n >= 0 for n in shape)):
                raise ValueError(f"the shape of {output} is {shown(shape)}, not a list of integers")
        if not (entry["outputs"] and all(isinstance(text, str) and text for text in texts)):
            raise ValueError("a field is empty, or is not text")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{name} is damaged in {MANIFEST}: {cause(error)}") from None


def output_files(folder: Path, entry: Entry) -> list[Path]:
    names = [f"{name}.{suffix}" for name in entry["outputs"] for suffix in ("npy", "bin")]
    paths = (folder / OUTPUTS / f"{entry['id']}.{name}" for name in ("npz", *names))
    return list(filter(os.path.exists, paths))


def _output(paths: list[Path], name: str, dtype: np.dtype, shape: list[int]) -> np.ndarray:
    fitting = [p for p in paths if p.suffix == ".npz" or p.stem.endswith(f".{name}")]
    if len(fitting) != 1:
        raise Mismatch(got=f"{len(fitting)} files for it", expected="one")
    (path,) = fitting
    try:
        if path.suffix == ".bin":
            if (size := path.stat().st_size) != (due := dtype.itemsize * math.prod(shape)):
                raise Mismatch(got=f"{size} bytes in {path.name}", expected=f"{due} bytes")
            return np.fromfile(path, dtype.newbyteorder("<")).reshape(shape)
        values = array_files.read_array(path, name)
    except (OSError, ValueError) as error:
        raise Mismatch(problem=f"it cannot be read from {path.name}: {error}") from None
    if dtype == BFLOAT16 and values.dtype.name == "uint16":
        return array_files.from_bits(values)
    if values.dtype.name != dtype.name:
        raise Mismatch(got=f"dtype {values.dtype}", expected=f"dtype {dtype}")
    return values


def _expected(folder: Path, entry: Entry) -> dict[str, Expected]:
    found = {}
    try:
        contents = array_files.read_zip(folder / entry["file"])
        for name, due in entry["outputs"].items():
            arrays = [array_files.member(contents, due[key]) for key in ("expected", "allowed")]
            if any(list(array.shape) != due["shape"] for array in arrays):
                raise ValueError(f"{name} does not have the shape that {MANIFEST} gives")
            found[name] = Expected(*arrays)
    except ValueError as error:
        raise ValueError(f"{entry['file']} cannot be read ({error})") from None
    return found


def judge(folder: Path, entry: Entry, paths: list[Path]) -> None:
    """Raise Mismatch for the first wrong output, or ValueError if the vector itself is damaged."""
    for name, expected in _expected(folder, entry).items():
        due = entry["outputs"][name]
        try:
            compare(_output(paths, name, np.dtype(due["dtype"]), due["shape"]), expected)
        except Mismatch as mismatch:
            raise Mismatch(output=name, **mismatch.lines) from None
