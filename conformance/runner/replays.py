"""Saves replay files for the failures of a run."""

from __future__ import annotations

import re
import shlex
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

import spec_ref
from conformance.harness.execution import run_kit
from conformance.harness.kit import Kit
from conformance.model.clause import Case
from conformance.model.outcome import Outcome
from conformance.numerics.checks import printable
from conformance.runner import replay_files
from conformance.runner.replay_files import Replay

# After this many, only the first failure of each clause gets a file.
MOST_FILES = 200
MOST_INPUT_BYTES = 40 * 2**20


def _inputs_of(kit: Kit) -> dict[str, np.ndarray]:
    """The tensors that a case has made, in order, and the bytes of the files that it has left."""
    found = {f"input_{number}": values for number, values in enumerate(kit.inputs)}
    for number, folder in enumerate(kit.folders):
        for path in sorted(folder.rglob("*")):
            if path.is_file() and not path.is_symlink():
                name = f"folder_{number}/{path.relative_to(folder).as_posix()}"
                found[name] = np.fromfile(path, np.uint8)
    return found


class Replays:
    def __init__(self, run: Replay, scratch: Path, report_dir: Path | None) -> None:
        """`run` has what all of the run's files share."""
        self._run, self._scratch, self._report_dir = run, scratch, report_dir
        self._clauses: set[str] = set()
        self._files = 0
        self._room = MOST_INPUT_BYTES

    @cached_property
    def _folder(self) -> Path:
        if self._report_dir is None:
            return Path(tempfile.mkdtemp(prefix="oneflow-replays-"))
        return self._report_dir / "replays"

    def saved(self, case: Case, outcome: Outcome, earlier: Sequence[str]) -> Outcome:
        """The outcome, with the file and its command. `earlier` ran before it in its process."""
        path = None
        if self._files >= MOST_FILES and case.clause.id in self._clauses:
            note = (
                f"not saved, after {MOST_FILES} others; run with {shlex.quote(f'--case={case.id}')}"
            )
        else:
            try:
                path = self._write(case, outcome.message, earlier)
                note = self.command(path)
            except OSError as error:
                note = f"not saved: {error}"
        message = f"{outcome.message}\n  replay:   {printable(note)}"
        return replace(outcome, message=message, replay=str(path or ""))

    def _write(self, case: Case, message: str, earlier: Sequence[str]) -> Path:
        inputs = {}
        if case.clause.kind not in ("performance", "distributed") and not case.clause.is_huge:
            # The backend may have crashed. On the reference, the case's seed gives the same inputs.
            kit = Kit(spec_ref.load_backend("reference"), case, self._scratch)
            run_kit(kit)
            inputs = _inputs_of(kit)
        size = sum(array.nbytes for array in inputs.values())
        # Replaying makes them anew, so a file can do without.
        if size > self._room:
            inputs = {}
        else:
            self._room -= size
        path = self._folder / (re.sub(r"[^\w.+-]", "_", case.id) + ".npz")
        own = replace(self._run, case=case.id, message=message, inputs=inputs, earlier=[*earlier])
        replay_files.write(path, own)
        self._clauses.add(case.clause.id)
        self._files += 1
        return path

    def command(self, path: Path) -> str:
        return replay_files.command(path, self._run.ranks)
