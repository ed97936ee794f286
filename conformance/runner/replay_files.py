"""Replay files: a zip of ``replay.json`` and the inputs as ``.npy``, which ``numpy.load`` opens."""

from __future__ import annotations

import json
import operator
import shlex
import shutil
import sys
import zipfile
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import spec_ref
from conformance import corpus
from conformance.files import array_files
from conformance.files.text import cause, parsed
from conformance.model.clause import DEFAULT_PROFILES
from conformance.numerics.checks import shown
from conformance.runner.preflight import Choice
from spec_ref.drafts import drafted
from spec_ref.kernels.floats import BFLOAT16
from spec_ref.limits import Limit

FORMAT_VERSION = 1
DOCUMENT = "replay.json"
COMMAND = "oneflow-conformance"
ARRAY_KEY = "$array"
DOCUMENT_BYTES = Limit("the size of a replay file's replay.json", 2**24, "bytes")

Task = str | dict[str, Any]
"""The id of a case, or a program that the fuzzer drew."""


@dataclass(frozen=True)
class Replay:
    case: str
    backend: Choice
    message: str = ""
    ranks: int = 1
    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    """Of a case of the corpus, which makes them anew from its id."""
    program: dict[str, Any] | None = None
    """What the fuzzer drew, with its arrays in place."""
    least_share: float = 0.0
    baseline: str | None = None
    """These two are what the run required of a timed case."""
    earlier: list[Task] = field(default_factory=list)
    """What its process had run before it, in order."""

    @property
    def task(self) -> Task:
        return self.case if self.program is None else self.program


def write(path: Path, replay: Replay) -> None:
    arrays = dict(replay.inputs)

    def stored(array: np.ndarray) -> dict[str, str]:
        name = f"input_{len(arrays)}"
        arrays[name] = array
        return {ARRAY_KEY: name} | ({"dtype": "bfloat16"} if array.dtype == BFLOAT16 else {})

    # A program is no case of the corpus.
    case = corpus.cases_by_id().get(replay.case)
    document = {
        "version": FORMAT_VERSION,
        "suite_version": spec_ref.__version__,
        "corpus_hash": corpus.fingerprint({*DEFAULT_PROFILES, *([case.profile] if case else [])}),
        "case": replay.case,
        "backend": asdict(replay.backend),
        "ranks": replay.ranks,
        "message": replay.message,
        "min_bandwidth_share": replay.least_share,
        "baseline": replay.baseline,
        "program": replay.program,
        "earlier": replay.earlier,
    }
    with drafted(path) as file, zipfile.ZipFile(file, "w") as archive:
        text = json.dumps(document, indent=1, default=stored)
        archive.writestr(DOCUMENT, text, zipfile.ZIP_DEFLATED if replay.earlier else None)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array_files.storable(array), allow_pickle=False)


def read(path: Path) -> Replay:
    """A ValueError says what is wrong with the file."""
    try:
        path.open("rb").close()
        contents = array_files.read_zip(path)
        DOCUMENT_BYTES.check(len(contents[DOCUMENT]))
        names = [name.removesuffix(".npy") for name in contents if name.endswith(".npy")]
        arrays = {name: array_files.member(contents, name) for name in names}

        def with_array(item: dict[str, Any]) -> Any:
            if ARRAY_KEY not in item:
                return item
            array = arrays[item[ARRAY_KEY]]
            return array_files.from_bits(array) if item.get("dtype") == "bfloat16" else array

        saved = parsed(contents[DOCUMENT], partial(json.loads, object_hook=with_array))
        if (version := saved["version"]) == FORMAT_VERSION:
            return _replay(saved, arrays)
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
    except (LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a replay file, or is damaged: {cause(error)}") from None
    raise ValueError(f"{path} has version {shown(version)}; this suite reads {FORMAT_VERSION}")


def _replay(saved: dict[str, Any], arrays: dict[str, np.ndarray]) -> Replay:
    choice, program, earlier = (
        Choice(**saved["backend"]),
        saved["program"],
        saved.get("earlier", []),
    )
    texts = [saved["case"], saved["message"], choice.name, choice.device or ""]
    texts += [*choice.preload, *choice.precisions]
    if not (all(isinstance(text, str) for text in texts) and isinstance(earlier, list)):
        raise ValueError("its case, backend, message or earlier cases have the wrong type")
    return Replay(
        case=saved["case"],
        backend=choice,
        message=saved["message"],
        ranks=operator.index(saved["ranks"]),
        inputs={} if program else arrays,
        program=program,
        least_share=saved["min_bandwidth_share"],
        baseline=saved["baseline"],
        earlier=earlier,
    )


def command(path: Path, ranks: int = 1) -> str:
    """What to type, even where the environment is not activated or the project not installed."""
    beside = shutil.which(COMMAND, path=Path(sys.executable).parent)
    program = [sys.executable, "-m", "conformance"] if beside is None else [beside]
    if beside is not None and beside == shutil.which(COMMAND):
        program = [COMMAND]
    place = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    launcher = ["mpiexec", "-n", str(ranks)] * (ranks > 1)
    end_of_options = ["--"] * str(place).startswith("-")
    return shlex.join([*launcher, *program, "replay", *end_of_options, str(place)])
