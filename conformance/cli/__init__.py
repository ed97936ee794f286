"""Tests a backend against the executable specification of oneflow.nn."""

from __future__ import annotations

import argparse
import contextlib
import importlib
import os
import sys
import traceback
from collections.abc import Sequence

import spec_ref
from conformance.numerics.checks import printable
from conformance.runner.processes import interruptible

# Each is a module here, with `describe(parser)` and `main(options)`.
COMMANDS = {
    "run": "test a backend's behaviour and then its speed",
    "model": "check your own network: the kernels that it needs, and each call that it makes",
    "list": "show the installed backends, and whether each can start",
    "new": "write a starter backend",
    "replay": "run one saved failure again, and show the difference",
    "fuzz": "look for faults beyond the fixed cases",
    "export": "write the numeric cases as .npz files, for a simulator",
    "check": "judge the outputs that a simulator wrote for them",
    "known-failures": "write a list of known failures from a report",
    "diff": "compare two reports",
    "coverage": "show which members of an autosummary page have clauses",
}
# As pytest's, so that 1 always means that the backend failed.
INTERRUPTED, INTERNAL_ERROR, USAGE_ERROR = 2, 3, 4


class CommandError(Exception):
    """The command cannot do its work. The message says why."""


def say(*lines: str) -> None:
    """Print them. They may hold a backend's or a file's text, which a terminal must not obey."""
    print(printable("\n".join(lines)), flush=True)


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"cannot use {error.filename or 'the output or a temporary file'}: {error.strerror}"
    return str(error)


def main(arguments: Sequence[str] | None = None) -> int:
    given = list(sys.argv[1:] if arguments is None else arguments)
    parser = argparse.ArgumentParser("oneflow-conformance", description=__doc__)
    parser.add_argument("--version", action="version", version=spec_ref.__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, purpose in COMMANDS.items():
        commands.add_parser(name, help=purpose)
    name = parser.parse_args(given[:1] or ["--help"]).command

    # Last, so that package.module:attribute can name a file here, and nothing here hides a library.
    sys.path.append(os.getcwd())
    command = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
    own = argparse.ArgumentParser(
        f"{parser.prog} {name}", description=command.__doc__, allow_abbrev=False
    )
    command.describe(own)
    options, rest = own.parse_known_args(given[1:])
    if rest and name != "run":
        own.error(f"unrecognized arguments: {' '.join(rest)}")
    options.rest = rest
    try:
        # pytest's side of a run has its own rules for signals.
        with contextlib.nullcontext() if name == "run" else interruptible():
            return command.main(options)
    except BrokenPipeError:
        # As after `| head`. Python would report it once more on flushing.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return INTERRUPTED
    except (CommandError, spec_ref.BackendUnavailable, OSError) as error:
        print(f"error: {printable(_explained(error))}", file=sys.stderr)
        return USAGE_ERROR
    except KeyboardInterrupt:
        return INTERRUPTED
    except Exception:
        print(printable(traceback.format_exc()), end="", file=sys.stderr)
        return INTERNAL_ERROR
