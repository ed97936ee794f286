"""Test a backend: behaviour, surviving crashes and hangs, and then performance.

Other arguments go to pytest, such as -k TEXT, -x, -m "not perf", and the suite's --device,
--preload, --precision, --profile, --require, --known-failures, --case, --case-timeout, --peer,
--baseline and --min-bandwidth-share.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path

import pytest

SUITE = Path(__file__).parents[1]


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--backend", metavar="NAME", required=True, help="one that `list` shows")
    parser.add_argument(
        "--report-dir", metavar="DIR", help="write the report and replay files here"
    )


def suite(*arguments: str, plugins: Sequence[object] = ()) -> int:
    settings = ["-c", str(SUITE / "suite.ini"), f"--rootdir={SUITE}", f"--confcutdir={SUITE}"]
    return pytest.main([*settings, str(SUITE / "test_members.py"), *arguments], [*plugins])


def main(options: argparse.Namespace) -> int:
    report = [f"--report-dir={options.report_dir}"] if options.report_dir else []
    return suite(f"--backend={options.backend}", *report, *options.rest)
