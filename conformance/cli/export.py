"""Write each kernel call of the numeric cases as an .npz file, with a JSON manifest."""

from __future__ import annotations

import argparse
import hashlib
import json
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np
from rich.progress import track

from conformance.cli import CommandError, say
from conformance.cli.options import Scope, chosen_profiles, describe_backend, scope
from conformance.corpus.requirements import selected_cells
from conformance.model.cells import Cell
from conformance.model.clause import Case
from conformance.vectors import files, recording
from conformance.vectors.recording import Vector
from spec_ref.backend import ALL_FLOAT_DTYPES, FLOAT_DTYPES

MOST_ELEMENTS = 40_000
LARGE_CLAUSES = "*.sweep-sizes*"


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", type=Path, help="a new or empty folder")
    parser.add_argument(
        "--only",
        metavar="PATTERN",
        action="append",
        help="a clause or case id, with wildcards, such as 'resample.*'; may be repeated",
    )
    parser.add_argument("--profile", metavar="NAME", action="append", default=[], help="as for run")
    parser.add_argument(
        "--dtype", choices=ALL_FLOAT_DTYPES, action="append", help="may be repeated"
    )
    parser.add_argument(
        "--cells",
        metavar="CELLS",
        action="append",
        default=[],
        help="of the support table, as for run --require; may be repeated",
    )
    describe_backend(parser, "leave out what it does not support, and its known failures")
    parser.add_argument(
        "--large",
        action="store_true",
        help=f"include the sweeps of sizes, and arrays of over {MOST_ELEMENTS} elements",
    )


def _identity(vector: Vector) -> bytes | None:
    """None if its arguments hold a number that JSON cannot."""
    shapes = {name: (array.dtype.name, array.shape) for name, array in vector.inputs.items()}
    try:
        head = json.dumps([*vector[:3], shapes, list(vector.outputs)], allow_nan=False)
    except ValueError:
        return None
    content = b"".join(array.tobytes() for array in vector.inputs.values())
    return hashlib.sha256(head.encode() + content).digest()


def _elements(vector: Vector) -> int:
    arrays = (*vector.inputs.values(), *(due.values for due in vector.outputs.values()))
    return max(map(np.size, arrays))


def _chosen_cases(options: argparse.Namespace) -> list[Case]:
    profiles = chosen_profiles(options.profile or ["all"] * bool(options.only or options.cells))
    cases = recording.numeric_cases(profiles)
    for pattern in options.only or ():
        if not any(case.matches(pattern) for case in cases):
            raise CommandError(f"--only: {pattern!r} matches no numeric case or clause")
    cases = [case for case in cases if any(map(case.matches, options.only or ["*"]))]
    try:
        cells = set[Cell]().union(*(selected_cells(c) for v in options.cells for c in v.split(",")))
    except ValueError as error:
        raise CommandError(f"--cells: {error}") from None
    if cells:
        cases = [case for case in cases if case.cells and case.cells <= cells]
    return cases if options.large else [case for case in cases if not case.matches(LARGE_CLAUSES)]


def _dtypes(options: argparse.Namespace) -> Collection[str]:
    """NumPy lacks bfloat16, and so may a simulator's scripts. Its vectors have to be asked for."""
    is_asked = options.backend or options.cells or "bfloat16" in options.profile
    is_asked = is_asked or any("bfloat16" in pattern for pattern in options.only or ())
    return options.dtype or (ALL_FLOAT_DTYPES if is_asked else FLOAT_DTYPES)


def _within(limits: Scope, cases: list[Case]) -> list[Case]:
    expected = [case for case in cases if not limits.is_known(case)]
    tried = track(expected, "Asking the backend", transient=True, disable=limits.backend is None)
    kept = [case for case in tried if not limits.is_unsupported(case)]
    if len(kept) < len(cases):
        unsupported, known = len(expected) - len(kept), len(cases) - len(expected)
        say(f"left out: {unsupported} unsupported cases, and {known} known failures")
    return kept


def main(options: argparse.Namespace) -> int:
    folder, dtypes = options.folder, _dtypes(options)
    cases = [
        case for case in _chosen_cases(options) if case.dtype != "bfloat16" or case.dtype in dtypes
    ]
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CommandError(f"{folder} is not an empty folder, and is left as it is")
    with scope(options) as limits:
        cases = _within(limits, cases)
    if not cases:
        raise CommandError("no case is left to export")
    try:
        _export(folder, cases, options)
    except BaseException as error:
        # What is left would keep the next export out.
        if not (folder / files.MANIFEST).exists():
            for name in (files.VECTORS, files.OUTPUTS):
                shutil.rmtree(folder / name, ignore_errors=True)
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            raise CommandError(
                f"cannot write {error.filename or folder}: {error.strerror}"
            ) from None
        raise
    return 0


def _export(folder: Path, cases: list[Case], options: argparse.Namespace) -> None:
    for name in (files.VECTORS, files.OUTPUTS):
        (folder / name).mkdir(parents=True)
    entries, seen, dtypes = [], set[bytes](), _dtypes(options)
    with tempfile.TemporaryDirectory() as scratch:
        recorded = zip(cases, recording.vectors_of(cases, Path(scratch)), strict=True)
        for case, vectors in track(recorded, "Exporting", len(cases), transient=True):
            for number, vector in enumerate(vectors):
                identity = _identity(vector)
                if not identity or identity in seen or vector.dtype not in dtypes:
                    continue
                # A case of gradients calls the forward kernel too.
                if options.cells and vector.kernel not in {cell.kernel for cell in case.cells}:
                    continue
                seen.add(identity)
                if options.large or _elements(vector) <= MOST_ELEMENTS:
                    entries.append(files.write_vector(folder, case, number, vector))
    files.write_manifest(folder, entries, cases, left_out=len(seen) - len(entries))
    say(f"{len(entries)} vectors are listed in {folder / files.MANIFEST}")
    if len(seen) > len(entries):
        say(f"{len(seen) - len(entries)} large ones are left out; --large includes them")
    say(f"Write each output as {folder / files.OUTPUTS}/ID.NAME.bin or .npy, and then run check")
