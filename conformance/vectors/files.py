"""The folder of vectors: ``manifest.json``, ``vectors/ID.npz``, and a simulator's ``outputs``."""

from __future__ import annotations

import json
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

import spec_ref
from conformance import corpus
from conformance.checks import Mismatch
from conformance.corpus import Case
from conformance.text_files import read_text
from conformance.tolerances import Expected, compare
from conformance.vectors.recording import Vector
from spec_ref.drafts import drafted

FORMAT_VERSION = 1
MANIFEST, VECTORS, OUTPUTS = "manifest.json", "vectors", "outputs"
UNREADABLE = (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile, MemoryError)

Entry = dict[str, Any]


def write_vector(folder: Path, case: Case, number: int, vector: Vector) -> Entry:
    """Returns its entry in the manifest."""
    id = re.sub(r"[^\w.+-]", "_", f"{case.id}-{number}")
    arrays = dict(vector.inputs)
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
                "dtype": vector.dtype,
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
        "corpus_hash": corpus.fingerprint(),
        "large_vectors_left_out": left_out,
        "clauses": {case.clause.id: case.clause.statement for case in cases},
        "vectors": entries,
    }
    with drafted(folder / MANIFEST) as file:
        file.write(json.dumps(manifest, indent=1, allow_nan=False).encode())


def read_manifest(folder: Path) -> dict[str, Any]:
    """A ValueError says what is wrong."""
    text = read_text(folder / MANIFEST)
    try:
        manifest = json.loads(text)
        if (version := manifest["version"]) == FORMAT_VERSION:
            for entry in manifest["vectors"]:
                shapes = [(due["dtype"], due["shape"]) for due in entry["outputs"].values()]
                statement = manifest["clauses"][entry["clause"]]
                if not (shapes and statement and entry["id"] and entry["kernel"] and entry["file"]):
                    raise ValueError(f"{entry['id']!r} has an empty field")
            return manifest
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"{folder / MANIFEST} is not a manifest of vectors: {error!r}") from None
    raise ValueError(f"{folder / MANIFEST} has version {version!r}; this reads {FORMAT_VERSION}")


def output_files(folder: Path, entry: Entry) -> list[Path]:
    names = [f"{name}.{suffix}" for name in entry["outputs"] for suffix in ("npy", "bin")]
    paths = (folder / OUTPUTS / f"{entry['id']}.{name}" for name in ("npz", *names))
    return [path for path in paths if path.exists()]


def _output(paths: list[Path], name: str, dtype: np.dtype, shape: list[int]) -> np.ndarray:
    fitting = [p for p in paths if p.suffix == ".npz" or p.stem.endswith(f".{name}")]
    if len(fitting) != 1:
        raise Mismatch(got=f"{len(fitting)} files for it", expected="one")
    (path,) = fitting
    try:
        if path.suffix == ".bin":
            if (size := path.stat().st_size) != (due := dtype.itemsize * int(np.prod(shape))):
                raise Mismatch(got=f"{size} bytes in {path.name}", expected=f"{due} bytes")
            return np.fromfile(path, dtype.newbyteorder("<")).reshape(shape)
        with path.open("rb") as file:
            loaded = np.load(file)
            values = loaded if isinstance(loaded, np.ndarray) else loaded[name]
    except UNREADABLE as error:
        raise Mismatch(problem=f"it cannot be read from {path.name}: {error}") from None
    if values.dtype.name != dtype.name:
        raise Mismatch(got=f"dtype {values.dtype}", expected=f"dtype {dtype}")
    return values


def judge(folder: Path, entry: Entry, paths: list[Path]) -> None:
    """Raise Mismatch for the first wrong output, or ValueError if the vector itself is damaged."""
    for name, due in entry["outputs"].items():
        try:
            with (folder / entry["file"]).open("rb") as file, np.load(file) as arrays:
                expected = Expected(arrays[due["expected"]], arrays[due["allowed"]])
        except UNREADABLE as error:
            raise ValueError(f"{entry['file']} cannot be read ({error}); export it again") from None
        try:
            compare(_output(paths, name, np.dtype(due["dtype"]), due["shape"]), expected)
        except Mismatch as mismatch:
            raise Mismatch(output=name, **mismatch.lines) from None
