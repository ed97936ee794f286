"""The suite's pytest options, and the choice of processes for a run.

It is loaded by ``-p conformance.plugin``, not as a global plugin, since other projects have a
``--backend`` of their own. The runner is imported only for runs that include the suite.
"""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path

import pytest

SUITE = Path(__file__).parent.resolve()
STATUS = pytest.StashKey[int | None]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("conformance", "oneflow.nn conformance")
    group.addoption(
        "--backend",
        metavar="NAME",
        help="the backend to test: reference (the default), another installed one such as cupy "
        "or cupy-emulated, or package.module:attribute",
    )
    group.addoption("--device", help="the device to test on, instead of the backend's own")
    group.addoption(
        "--preload",
        metavar="MODULE",
        action="append",
        default=[],
        help="import this first, such as a module that registers a device; may be repeated",
    )
    group.addoption(
        "--precision",
        metavar="[OPERATOR:]NAME",
        action="append",
        default=[],
        help="declare that the backend uses tf32 or winograd, in one operator or in each that "
        "can, and so allow its float32 calls larger errors; may be repeated",
    )
    group.addoption(
        "--report-dir", metavar="DIR", type=Path, help="write the report and the replay files here"
    )
    group.addoption(
        "--case",
        metavar="ID",
        action="append",
        default=[],
        help="run only the case with this id; may be repeated",
    )
    group.addoption(
        "--profile",
        metavar="NAME",
        action="append",
        default=[],
        help="run this profile, such as activation, or all; may be repeated (default: those of "
        "the five classes and their companions)",
    )
    group.addoption(
        "--require",
        metavar="NAME[,NAME]",
        action="append",
        default=[],
        help="run these too, and fail unless each is conformant: profiles such as inference, or "
        "cells of the support table such as resample/bilinear/forward/float32",
    )
    group.addoption(
        "--known-failures",
        metavar="FILE",
        type=Path,
        action="append",
        default=[],
        help="a TOML list of the cases that are expected to fail; may be repeated",
    )
    group.addoption(
        "--peer", metavar="NAME[@DEVICE]", help="another backend to time beside this one"
    )
    group.addoption(
        "--min-bandwidth-share",
        metavar="SHARE",
        type=float,
        default=0.0,
        help="fail a large workload below this share of the device's limit, such as 0.5",
    )
    group.addoption(
        "--baseline",
        metavar="REPORT",
        type=Path,
        help="fail a large workload that has become slower since this report.json",
    )
    group.addoption(
        "--case-timeout",
        metavar="SECONDS",
        type=float,
        default=60.0,
        help="fail a case that runs this long in a supervised worker (default: 60)",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "perf: timed, after the others, in a process of its own")
    config.addinivalue_line("markers", "companions: about a class or function beside the five")
    config.addinivalue_line("markers", "distributed: needs several ranks, started by mpiexec")


# A wrapper, so that it comes before pytest-xdist reads its own options.
@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    if not _runs_suite(config):
        return (yield)
    try:
        from conformance.runner import roles

        config.stash[STATUS] = roles.assume(config)
    except KeyboardInterrupt:
        config.stash[STATUS] = pytest.ExitCode.INTERRUPTED
    try:
        return (yield)
    except KeyboardInterrupt:
        return pytest.ExitCode.INTERRUPTED


@pytest.hookimpl(specname="pytest_cmdline_main")
def pytest_cmdline_status(config: pytest.Config) -> int | None:
    """If the run has ended already, no session starts."""
    return config.stash.get(STATUS, None)


def _runs_suite(config: pytest.Config) -> bool:
    option = config.option
    only_listing = ("help", "version", "markers", "collectonly", "showfixtures", "cacheshow")
    if any(getattr(option, name, None) for name in only_listing):
        return False
    if option.backend or (option.pyargs and any(a.startswith(SUITE.name) for a in config.args)):
        return True
    paths = [(config.invocation_params.dir / arg.split("::")[0]).resolve() for arg in config.args]
    return any(SUITE.is_relative_to(path) or path.is_relative_to(SUITE) for path in paths)
