"""Prints the score, and fails unless the survivors are those that survivors.toml explains."""

import difflib
import os
import sys
import tempfile
from collections import Counter
from pathlib import Path

import tomllib

from tools.mutation import trial
from tools.mutation.mutants import mutants_of
from tools.mutation.twin import PACKAGE

EXPLAINED = Path(__file__).with_name("survivors.toml")
# These serve a device's author, the writer or a clause's scaffolding, and are not specified.
LEFT_OUT = {
    "__init__",
    "arrays",
    "protocol",
    "linear",
    "sequential",
    "parameter",
    "record_encoding",
}


def all_files():
    paths = [*PACKAGE.glob("kernels/*.py"), *PACKAGE.glob("nn/*.py"), PACKAGE / "core/apply.py"]
    return sorted(str(path.relative_to(PACKAGE)) for path in paths if path.stem not in LEFT_OUT)


def survivors_among(mutants, scratch):
    coverage, waiting, running = trial.Coverage(scratch), list(mutants), {}
    while waiting or running:
        while waiting and len(running) < len(os.sched_getaffinity(0)):
            running[trial.start(waiting[0], coverage, scratch)] = waiting[0]
            del waiting[0]
        process, status = os.wait()
        mutant = running.pop(process)
        if status == 0:
            yield mutant


def change(mutant):
    """The line that was changed, and what it became."""
    old = (PACKAGE / mutant.file).read_text().splitlines()
    lines = difflib.unified_diff(old, mutant.make().splitlines(), n=0)
    added = [line[1:].strip() for line in lines if line[0] == "+" and line[:3] != "+++"]
    return old[mutant.line - 1].strip(), " ".join(added)


def main(files):
    explained = Counter()
    for group in tomllib.loads(EXPLAINED.read_text()).values():
        for file in files:
            explained.update({(file, line): n for line, n in group.get(file, {}).items()})
    mutants = [m for file in files for m in mutants_of(file, (PACKAGE / file).read_text())]
    survived = unexplained = 0
    with tempfile.TemporaryDirectory() as scratch:
        for mutant in survivors_among(mutants, Path(scratch)):
            old, new = change(mutant)
            survived += 1
            explained[mutant.file, old] -= 1
            if explained[mutant.file, old] < 0:
                unexplained += 1
                print(f"{mutant.file}:{mutant.line} survives\n  - {old}\n  + {new}", flush=True)
    for (file, line), count in (+explained).items():
        print(f"{file}: {count} fewer survive than are listed at: {line}")
    killed = len(mutants) - survived
    print(f"killed {killed} of {len(mutants)} ({killed / len(mutants):.1%}); {unexplained} new")
    return int(bool(unexplained or +explained))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or all_files()))
