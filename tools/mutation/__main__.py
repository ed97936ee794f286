"""Prints the score, and fails if a mutant survives that survivors.toml does not explain."""

import argparse
import difflib
import math
import sys
import tempfile
from pathlib import Path

import tomllib

from tools.mutation.mutants import Mutant, mutants_of
from tools.mutation.reach import Reach
from tools.mutation.trial import Trials
from tools.mutation.twin import PACKAGE

EXPLAINED = Path(__file__).with_name("survivors.toml")
# These serve a device's author, the writer or a clause's scaffolding, and are not specified.
LEFT_OUT = {
    "__init__",
    "arrays",
    "device_array",
    "dlpack",
    "introspection",
    "linear_memory",
    "parameter",
    "protocol",
    "record_encoding",
}


def all_files() -> list[str]:
    paths = [*PACKAGE.glob("kernels/*.py"), *PACKAGE.glob("nn/**/*.py"), PACKAGE / "core/apply.py"]
    return sorted(str(path.relative_to(PACKAGE)) for path in paths if path.stem not in LEFT_OUT)


def listed_in(files: list[str]) -> set[tuple[str, str, int]]:
    return {
        (file, text, number)
        for group in tomllib.loads(EXPLAINED.read_text()).values()
        for file in files
        for text, numbers in group.get(file, {}).items()
        for number in numbers
    }


def changed_line(mutant: Mutant) -> str:
    old = (PACKAGE / mutant.file).read_text().splitlines()
    lines = difflib.unified_diff(old, mutant.make().splitlines(), n=0)
    return " ".join(line[1:].strip() for line in lines if line[0] == "+" and line[:3] != "+++")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.mutation", description=__doc__)
    parser.add_argument("files", nargs="*", default=all_files(), help="paths in spec_ref")
    parser.add_argument("--listed", action="store_true", help="try the listed survivors too")
    parser.add_argument(
        "--seconds", type=float, default=math.inf, help="how long a mutant must live to survive"
    )
    options = parser.parse_args()
    if unknown := set(options.files) - set(all_files()):
        parser.error(f"not among the files that are mutated: {', '.join(sorted(unknown))}")

    mutants = [m for f in options.files for m in mutants_of(f, (PACKAGE / f).read_text())]
    listed = listed_in(options.files)
    if stale := listed - {mutant.name for mutant in mutants}:
        for file, text, number in sorted(stale):
            print(f"{file}: a listed mutant does not exist: {text!r} = [{number}]")
        return 1

    tried = [mutant for mutant in mutants if options.listed or mutant.name not in listed]
    survivors = set() if options.listed else set(listed)
    with tempfile.TemporaryDirectory() as scratch:
        for mutant in Trials(Reach(Path(scratch)), Path(scratch), options.seconds).survivors(tried):
            survivors.add(mutant.name)
            if mutant.name not in listed:
                print(f"{mutant.file}:{mutant.line}: mutant {mutant.number} survives")
                print(f"  - {mutant.text}\n  + {changed_line(mutant)}", flush=True)
    for file, text, number in sorted(listed - survivors):
        print(f"{file}: a listed mutant is killed: {text!r} = [{number}]")
    killed, new = len(mutants) - len(survivors), len(survivors - listed)
    print(f"killed {killed} of {len(mutants)} ({killed / len(mutants):.1%}); {new} new survivors")
    return int(survivors != listed)


if __name__ == "__main__":
    sys.exit(main())
