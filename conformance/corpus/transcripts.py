"""What each case gives the reference and expects of it. As a program, it hashes some profiles."""

from __future__ import annotations

import contextlib
import json
import random
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import spec_ref
from conformance.corpus.cases import cases_by_id, cases_in
from conformance.harness.kernel_calls import KernelCalls
from conformance.harness.kit import Kit, environment
from conformance.model import footprints
from conformance.model.clause import Case
from conformance.numerics.checks import listener
from conformance.numerics.digests import digest
from conformance.timing.bandwidth import usable_cores
from spec_ref.core import tensor
from spec_ref.core.devices import kernels_for
from spec_ref.core.values import Values
from spec_ref.kernels.operators import OPERATORS

# Other clauses' files hold images or checkpoints, whose bytes depend on a library's version.
WITH_PLAIN_FILES = ("reader.", "raw-decoder.", "bytes-decoder.")


class Transcript(NamedTuple):
    inputs: str
    expectations: str
    footprint: str


class _Needs:
    """Notes a case's footprint."""

    def __init__(self) -> None:
        self._calls, self._dtypes, self._has_gradients = KernelCalls(), set[str](), False

    @contextlib.contextmanager
    def noting(self) -> Iterator[None]:
        make, run_backward = Values.__init__, vars(tensor)["run_backward"]

        def noted_make(values: Values, *arguments: Any) -> None:
            make(values, *arguments)
            if values.dtype.is_floating_point and values.device.type == "cpu":
                self._dtypes.add(values.dtype.name)

        def noted_backward(*arguments: Any) -> None:
            self._has_gradients = True
            run_backward(*arguments)

        with (
            self._calls.watching(kernels_for("cpu")),
            mock.patch.object(Values, "__init__", noted_make),
            mock.patch.object(tensor, "run_backward", noted_backward),
        ):
            yield

    def text(self, case: Case) -> str:
        """A case of the default run is not about the plumbing that it happens to use."""
        cells = frozenset(
            cell
            for cell in self._calls.cells
            if case.subject.is_of_a_family or not OPERATORS[cell.operator].plumbing
        )
        others = frozenset(self._dtypes - {"float32", case.dtype})
        return footprints.Footprint(cells, others, self._has_gradients).text(case.dtype)


def transcript(case_id: str) -> Transcript:
    """A timed or huge case has only arguments. A distributed one goes as far as one rank can."""
    case, expected, needs = cases_by_id()[case_id], list[str](), _Needs()
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        kit = Kit(spec_ref.load_backend("reference"), case, Path(scratch))
        token = listener.set(lambda due: expected.append(digest(due)))
        # What the reference draws without a seed must be the same in each transcript.
        spec_ref.manual_seed(0)
        with (
            mock.patch("secrets.randbits", random.Random(0).getrandbits),
            environment("ONEFLOW_ENABLE_NHWC", None),
            contextlib.suppress(Exception),
            needs.noting(),
        ):
            case.clause.check(kit, **case.arguments)
        listener.reset(token)
        files = [
            [path.name, path.read_bytes()]
            for folder in kit.folders * case.clause.id.startswith(WITH_PLAIN_FILES)
            for path in sorted(folder.iterdir())
            if path.is_file()
        ]
    return Transcript(
        digest([case.arguments, kit.inputs, files]), digest(expected), needs.text(case)
    )


def of_profiles(profiles: list[str]) -> dict[str, Transcript]:
    ids = [case.id for case in cases_in(profiles)]
    with ProcessPoolExecutor(min(usable_cores(), 8)) as pool:
        return dict(zip(ids, pool.map(transcript, ids, chunksize=8), strict=True))


def hashes(profiles: list[str], transcripts: dict[str, Transcript]) -> dict[str, str]:
    ids = {profile: sorted(case.id for case in cases_in([profile])) for profile in profiles}
    return {p: digest([own, [transcripts[id][:2] for id in own]]) for p, own in ids.items()}


def footprints_text(transcripts: dict[str, Transcript]) -> str:
    cases = cases_by_id()
    return footprints.file_text(
        {cases[id].footprint_keys: t.footprint for id, t in transcripts.items()}
    )


if __name__ == "__main__":
    print(json.dumps(hashes(sys.argv[1:], of_profiles(sys.argv[1:]))))
