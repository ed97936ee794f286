"""The corpus's hash: of its cases, their inputs, their expected values and their allowed errors.

Finding it takes a run of the reference, so it is remembered beside a hash of the sources. Those
decide only when it is found anew: an edit that changes no case leaves it as it was.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Collection
from functools import cache
from pathlib import Path

import spec_ref
from conformance.model.clause import DEFAULT_PROFILES
from conformance.numerics.digests import digest
from spec_ref.core.ranks import LAUNCHER_PREFIXES
from spec_ref.drafts import drafted

SUITE = Path(__file__).parents[1]
SHIPPED = Path(__file__).with_name("hashes.json")
# No case reads these.
NOT_SOURCES = ("cli", "fuzz", "report", "runner", "starter", "vectors")


@cache
def sources_hash() -> str:
    folders = [f for f in SUITE.iterdir() if f.is_dir() and f.name not in NOT_SOURCES]
    texts = (
        (path.relative_to(folder.parent).as_posix(), path.read_bytes())
        for folder in (Path(spec_ref.__file__).parent, *folders)
        for pattern in ("*.py", "*.rst")
        for path in folder.rglob(pattern)
    )
    return hashlib.sha256(repr(sorted(texts)).encode()).hexdigest()[:16]


def _cache_file() -> Path:
    base = os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(base, "oneflow-nn-spec", f"corpus-{sources_hash()}.json")


def _remembered(path: Path) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError):
        saved = json.loads(path.read_bytes())
        if saved["sources"] == sources_hash():
            return saved["profiles"]
    return {}


def remember(path: Path, hashes: dict[str, str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with drafted(path) as file:
        document = {"sources": sources_hash(), "profiles": dict(sorted(hashes.items()))}
        file.write(json.dumps(document, indent=1).encode() + b"\n")


def computed(profiles: Collection[str]) -> dict[str, str]:
    """In a process of its own, which is no rank and holds no backend."""
    alone = {name: v for name, v in os.environ.items() if not name.startswith(LAUNCHER_PREFIXES)}
    alone["PYTHONPATH"] = os.pathsep.join(
        map(str, (SUITE.parent, Path(spec_ref.__file__).parents[1]))
    )
    command = [sys.executable, "-m", f"{__package__}.transcripts", *profiles]
    done = subprocess.run(command, env=alone, cwd=SUITE.parent, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)


@cache
def _known() -> dict[str, str]:
    return _remembered(SHIPPED) or _remembered(_cache_file())


def fingerprint(profiles: Collection[str] = DEFAULT_PROFILES) -> str:
    known = _known()
    if missing := sorted(set(profiles) - known.keys()):
        print("The suite has been edited; finding its hash takes one run.", file=sys.stderr)
        known |= computed(missing)
        with contextlib.suppress(OSError):
            remember(_cache_file(), known)
    return digest([known[profile] for profile in sorted(set(profiles))])
