"""Prints the score, and fails if a mutant survives that survivors.toml does not explain."""

import argparse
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
# These serve a device's author or the writer, and are not specified.
LEFT_OUT = {
    *("__init__", "arrays", "device_array", "dlpack", "introspection", "linear_memory"),
    *("protocol", "record_encoding"),
}


def all_files():
    paths = [*PACKAGE.glob("kernels/*.py"), *PACKAGE.glob("nn/**/*.py"), PACKAGE / "core/apply.py"]
    return sorted(str(path.relative_to(PACKAGE)) for path in paths if path.stem not in LEFT_OUT)


def named_mutants(file):
    """By the file, the text of their line, and their number among the mutants of such lines."""
    source, seen = (PACKAGE / file).read_text(), Counter()
    lines = source.splitlines()
    for mutant in mutants_of(file, source):
        text = lines[mutant.line - 1].strip()
        yield (file, text, seen[text]), mutant
        seen[text] += 1


def explained_names(files):
    return {
        (file, text, number)
        for group in tomllib.loads(EXPLAINED.read_text()).values()
        for file in files
        for text, numbers in group.get(file, {}).items()
        for number in numbers
    }


def survivors_among(mutants, scratch, seconds):
    """Their names."""
    coverage, waiting, running = trial.Coverage(scratch), list(mutants), {}
    while waiting or running:
        while waiting and len(running) < len(os.sched_getaffinity(0)):
            name = waiting.pop(0)
            running[trial.start(mutants[name], coverage, scratch, seconds)] = name
        process, status = os.wait()
        name = running.pop(process)
        if status == 0:
            yield name


def new_text(mutant):
    old = (PACKAGE / mutant.file).read_text().splitlines()
    lines = difflib.unified_diff(old, mutant.make().splitlines(), n=0)
    return " ".join(line[1:].strip() for line in lines if line[0] == "+" and line[:3] != "+++")


def main():
    parser = argparse.ArgumentParser("python -m tools.mutation", description=__doc__)
    parser.add_argument("files", nargs="*", default=all_files(), help="such as nn/module.py")
    parser.add_argument("--listed", action="store_true", help="try the listed survivors again too")
    parser.add_argument("--seconds", type=float, default=120, help="of cases, for each mutant")
    options = parser.parse_args()
    mutants = {name: mutant for file in options.files for name, mutant in named_mutants(file)}
    explained = explained_names(options.files)
    tried = {name: m for name, m in mutants.items() if options.listed or name not in explained}
    survivors = mutants.keys() - tried.keys()
    with tempfile.TemporaryDirectory() as scratch:
        for name in survivors_among(tried, Path(scratch), options.seconds):
            survivors.add(name)
            if name not in explained:
                (file, text, number), mutant = name, mutants[name]
                change = f"  - {text}\n  + {new_text(mutant)}"
                print(f"{file}:{mutant.line}: mutant {number} survives\n{change}", flush=True)
    for file, text, number in sorted(explained - survivors):
        print(f"{file}: mutant {number} is listed, but is killed or gone: {text}")
    killed, new = len(mutants) - len(survivors), len(survivors - explained)
    print(f"killed {killed} of {len(mutants)} ({killed / len(mutants):.1%}); {new} new")
    return int(survivors != explained)


if __name__ == "__main__":
    sys.exit(main())
