"""Gives up on a kernel that keeps crashing, since each crash costs a new process."""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path

from conformance import corpus
from conformance.model.clause import Case
from conformance.model.outcome import GIVEN_UP
from spec_ref.drafts import drafted

LIKE_CRASHES = 12
# Once one kernel has been given up, the same end of another is likely to be the same fault.
FURTHER_CRASHES = 3
FILE_NAME = "given-up.json"


def _kernel(case: Case) -> str:
    return case.subject.operator_name or case.class_name


def _resembles(case: Case, crashed: Case) -> bool:
    """A crash in float16 says nothing of float32, nor one while timing of behaviour."""
    kinds = crashed.clause.kind, case.clause.kind
    return (
        _kernel(case) == _kernel(crashed)
        and crashed.dtype in (case.dtype, "float32")
        and (kinds[0] == kinds[1] or kinds == ("behaviour", "performance"))
    )


class Crashes:
    """The supervisor's count. The workers learn of its rulings from a file."""

    def __init__(self, scratch: Path) -> None:
        self._path = scratch / FILE_NAME
        self._crashed: dict[tuple[str, str], list[Case]] = defaultdict(list)
        self._fatal: set[str] = set()
        self._reasons: dict[str, str] = {}

    def count(self, case: Case, fate: str) -> None:
        """Crashes are alike if they have one kernel and one `fate`, such as a signal."""
        alike = self._crashed[_kernel(case), fate]
        alike.append(case)
        if len(alike) < (FURTHER_CRASHES if fate in self._fatal else LIKE_CRASHES):
            return
        self._fatal.add(fate)
        reason = f"{GIVEN_UP} {_kernel(case)}, since case after case {fate}"
        for other in corpus.cases_by_id().values():
            if any(_resembles(other, crashed) for crashed in alike):
                self._reasons.setdefault(other.id, reason)
        with drafted(self._path) as file:
            file.write(json.dumps(self._reasons).encode())


def reason_to_skip(scratch: Path, case: Case) -> str:
    path = scratch / FILE_NAME
    return json.loads(path.read_bytes()).get(case.id, "") if path.exists() else ""
