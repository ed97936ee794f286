"""Saves a replay file for each failure of a run."""

from __future__ import annotations

import re
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

import spec_ref
from conformance import replay_files
from conformance.corpus import Case
from conformance.kit import Kit
from conformance.replay_files import Replay
from conformance.runner.outcome import Outcome, run_kit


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

    @cached_property
    def _folder(self) -> Path:
        if self._report_dir is None:
            return Path(tempfile.mkdtemp(prefix="oneflow-replays-"))
        return self._report_dir / "replays"

    def saved(self, case: Case, outcome: Outcome) -> Outcome:
        """The outcome, with the file and its command."""
        inputs, size = {}, self._run.ranks
        if case.profile not in ("performance", "distributed"):
            # The backend may have crashed. On the reference, the case's seed gives the same inputs.
            kit = Kit(spec_ref.load_backend("reference"), case, self._scratch)
            run_kit(kit)
            inputs = _inputs_of(kit)
        try:
            path = self._folder / (re.sub(r"[^\w.+-]", "_", case.id) + ".npz")
            own = replace(self._run, case=case.id, message=outcome.message, inputs=inputs)
            replay_files.write(path, own)
        except OSError as error:
            return replace(outcome, message=f"{outcome.message}\n  replay:   not saved: {error}")
        message = f"{outcome.message}\n  replay:   {replay_files.command(path, size)}"
        return replace(outcome, message=message, replay=str(path))
