"""What each case gives the reference and expects of it. As a program, it hashes some profiles."""

from __future__ import annotations

import contextlib
import json
import random
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import spec_ref
from conformance.corpus.cases import cases_by_id, cases_in
from conformance.harness.kit import Kit, environment
from conformance.numerics.checks import listener
from conformance.numerics.digests import digest
from conformance.timing.bandwidth import usable_cores

# Other clauses' files hold images or checkpoints, whose bytes depend on a library's version.
WITH_PLAIN_FILES = ("reader.", "raw-decoder.", "bytes-decoder.")


class Transcript(NamedTuple):
    inputs: str
    expectations: str


def transcript(case_id: str) -> Transcript:
    """A timed or huge case has only arguments. A distributed one goes as far as one rank can."""
    case, expected = cases_by_id()[case_id], list[str]()
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        kit = Kit(spec_ref.load_backend("reference"), case, Path(scratch))
        token = listener.set(lambda due: expected.append(digest(due)))
        # What the reference draws without a seed must be the same in each transcript.
        with (
            mock.patch("secrets.randbits", random.Random(0).getrandbits),
            environment("ONEFLOW_ENABLE_NHWC", None),
            contextlib.suppress(Exception),
        ):
            case.clause.check(kit, **case.arguments)
        listener.reset(token)
        files = [
            [path.name, path.read_bytes()]
            for folder in kit.folders * case.clause.id.startswith(WITH_PLAIN_FILES)
            for path in sorted(folder.iterdir())
            if path.is_file()
        ]
    return Transcript(digest([case.arguments, kit.inputs, files]), digest(expected))


def hashes(profiles: list[str]) -> dict[str, str]:
    ids = {profile: sorted(case.id for case in cases_in([profile])) for profile in profiles}
    with ProcessPoolExecutor(min(usable_cores(), 8)) as pool:
        return {
            p: digest([own, list(pool.map(transcript, own, chunksize=8))]) for p, own in ids.items()
        }


if __name__ == "__main__":
    print(json.dumps(hashes(sys.argv[1:])))
