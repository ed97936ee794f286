"""Replay files: a zip of ``replay.json`` and the inputs as ``.npy``, which ``numpy.load`` opens."""

from __future__ import annotations

import io
import json
import shlex
import shutil
import sys
import zipfile
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import spec_ref
from conformance import corpus
from conformance.runner.preflight import Choice
from spec_ref.drafts import drafted

FORMAT_VERSION = 1
DOCUMENT = "replay.json"
COMMAND = "oneflow-conformance"
ARRAY_KEY = "$array"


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


def write(path: Path, replay: Replay) -> None:
    arrays = dict(replay.inputs)

    def stored(array: np.ndarray) -> dict[str, str]:
        name = f"input_{len(arrays)}"
        arrays[name] = array
        return {ARRAY_KEY: name}

    document = {
        "version": FORMAT_VERSION,
        "suite_version": spec_ref.__version__,
        "corpus_hash": corpus.fingerprint(),
        "case": replay.case,
        "backend": asdict(replay.backend),
        "ranks": replay.ranks,
        "message": replay.message,
        "min_bandwidth_share": replay.least_share,
        "baseline": replay.baseline,
        "program": replay.program,
    }
    with drafted(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(DOCUMENT, json.dumps(document, indent=1, default=stored))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(path: Path) -> Replay:
    """A ValueError says what is wrong with the file."""
    try:
        with zipfile.ZipFile(path) as archive:
            arrays = {
                name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
                if name.endswith(".npy")
            }
            saved = json.loads(
                archive.read(DOCUMENT),
                object_hook=lambda item: arrays[item[ARRAY_KEY]] if ARRAY_KEY in item else item,
            )
        if (version := saved["version"]) == FORMAT_VERSION:
            choice, program = Choice(**saved["backend"]), saved["program"]
            inputs = {} if program else arrays
            failure = saved["case"], choice, saved["message"], saved["ranks"]
            return Replay(
                *failure, inputs, program, saved["min_bandwidth_share"], saved["baseline"]
            )
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error.strerror}") from None
    except (zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a replay file, or is damaged: {error}") from None
    raise ValueError(f"{path} has version {version!r}; this suite reads {FORMAT_VERSION}")


def command(path: Path, ranks: int = 1) -> str:
    """What to type, even where the environment is not activated or the project not installed."""
    beside = shutil.which(COMMAND, path=Path(sys.executable).parent)
    program = [sys.executable, "-m", "conformance"] if beside is None else [beside]
    if beside is not None and beside == shutil.which(COMMAND):
        program = [COMMAND]
    shown = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    launcher = ["mpiexec", "-n", str(ranks)] * (ranks > 1)
    return shlex.join([*launcher, *program, "replay", str(shown)])
