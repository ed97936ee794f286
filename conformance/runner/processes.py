"""Starts, watches and ends every process that loads a backend.

Native code may crash, hang, exit with status 0, or leave threads and helpers behind. So work counts
as finished only when its process has sent the result, and each process runs under a keeper.
"""

from __future__ import annotations

import contextlib
import faulthandler
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from conformance.runner import keeper
from spec_ref.core.ranks import LAUNCHER_PREFIXES, LOCAL_RANK_VARIABLE, local_rank

STDERR = 2
# Backends may compile on first use, and starting is slower than any case.
STARTUP_TIMEOUTS = 5
# For a process that has finished to run its exit handlers. A thread may hold it for ever.
EXIT_SECONDS = 5.0
# Beyond a process's own watchdog, which says where it hung, but which a backend may stop.
WATCHDOG_SECONDS = 15.0
LOG_LINES_SHOWN, LOG_BYTES_READ = 25, 2**20
SERVE = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve()"


class Lost(Exception):
    """A process ended, or was ended, before its work did."""

    def __init__(self, status: int | None, log: Path | None) -> None:
        """`status` is None if it was ended for its silence."""
        self.words = log_tail(log) if log else ""
        timeout = log and re.search(r"Timeout \(([\d:.]+)\)!\nThread ", read_log(log))
        if timeout or status is None:
            after = f" after {timeout[1]}" if timeout else ""
            self.fate = f"hung, and was ended{after} (--case-timeout)"
        elif status - keeper.SIGNALLED in set(signal.Signals):
            self.fate = f"crashed with {signal.Signals(status - keeper.SIGNALLED).name}"
        else:
            self.fate = f"crashed: it exited with status {status} before its work was done"
        super().__init__(f"the process {self.fate}\n{self.words}".strip())


class Child:
    """Calls ``work(pipe, *arguments)`` in a new Python process. Use it in a ``with`` block."""

    def __init__(
        self,
        work: Callable[..., object],
        *arguments: object,
        scratch: Path,
        log: Path | None,
        is_rank: bool = False,
        exit_seconds: float = EXIT_SECONDS,
    ) -> None:
        """Without a `log` it shares the terminal. With `is_rank` it takes this process's rank."""
        self._log, self._exit_seconds = log, exit_seconds
        self._pipe, theirs = multiprocessing.Pipe()
        os.set_inheritable(theirs.fileno(), is_rank)
        program = [sys.executable, "-c", SERVE, str(theirs.fileno()), *_import_paths()]
        with theirs, log.open("a") if log else contextlib.nullcontext() as output:
            if output:
                output.truncate(0)
            self._keeper = subprocess.Popen(
                [*keeper_command(scratch), *program],
                env=_environment(is_rank) | ({"PYTHONUNBUFFERED": "1"} if log else {}),
                stdin=subprocess.DEVNULL if log else None,
                stdout=output,
                stderr=output,
                # A launcher talks to its ranks through descriptors that they inherit.
                close_fds=not is_rank,
                pass_fds=[] if is_rank else [theirs.fileno()],
            )
        self.send((work, arguments))

    def send(self, message: object) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says what became of it.
            self._pipe.send(message)

    def receive(self, seconds: float | None) -> Any:
        """Its next message. `seconds` is what its watchdog allows."""
        try:
            if self._pipe.poll(None if seconds is None else seconds + WATCHDOG_SECONDS):
                return self._pipe.recv()
        except (EOFError, OSError):
            raise Lost(self.stop(), self._log) from None
        self.stop(at_once=True)
        raise Lost(None, self._log)

    def interrupt(self) -> None:
        """Ask it to stop, as Ctrl-C would."""
        self._keeper.send_signal(signal.SIGINT)

    def stop(self, at_once: bool = False) -> int:
        """Its exit status, once it and all of its helpers are gone."""
        self._pipe.close()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._keeper.wait(0 if at_once else self._exit_seconds)
        finally:
            self._keeper.terminate()
            self._keeper.wait()
        return self._keeper.returncode

    def __enter__(self) -> Child:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.stop(at_once=failure is not None)


def serve() -> None:
    """The other side of `Child`."""
    pipe = Connection(int(sys.argv[1]))
    del sys.argv[1:]
    os.set_inheritable(pipe.fileno(), False)
    faulthandler.enable()
    # Ctrl-C reaches the parent too, which speaks for both.
    with contextlib.suppress(KeyboardInterrupt):
        work, arguments = pipe.recv()
        work(pipe, *arguments)


def keeper_command(scratch: Path) -> list[str]:
    return [sys.executable, keeper.__file__, str(os.getpid()), str(scratch)]


def _import_paths() -> list[str]:
    return list(map(os.path.abspath, sys.path))


def _environment(is_rank: bool) -> dict[str, str]:
    """A backend's own helpers can import whatever this process can."""
    kept = dict(os.environ, PYTHONPATH=os.pathsep.join(_import_paths()))
    # Left by a pytest run around this one, it would turn pytest-benchmark off.
    kept.pop("PYTEST_XDIST_WORKER", None)
    if is_rank:
        return kept
    alone = {name: v for name, v in kept.items() if not name.startswith(LAUNCHER_PREFIXES)}
    # It still uses this rank's device.
    return alone | {LOCAL_RANK_VARIABLE: str(local_rank())}


@contextlib.contextmanager
def watchdog(seconds: float | None, output: int = STDERR) -> Iterator[None]:
    """End this process, and say where it was, if the block takes that long."""
    if seconds is None:
        yield
        return
    # This one is a native thread, so it works while the GIL is held.
    faulthandler.dump_traceback_later(seconds, exit=True, file=output)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """SIGTERM, with which CI stops a job, and SIGHUP unwind the block as Ctrl-C does."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    owner, is_stopping = os.getpid(), False

    def interrupt(number: int, frame: object) -> None:
        nonlocal is_stopping
        if os.getpid() != owner:  # A forked helper would unwind its copy of the run.
            os._exit(keeper.SIGNALLED + number)
        # A parent passes on what its child may have had already. Only Ctrl-C cuts a clean-up short.
        if not is_stopping or number == signal.SIGINT:
            is_stopping = True
            raise KeyboardInterrupt

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {n: signal.getsignal(n) for n in numbers if signal.getsignal(n) != signal.SIG_IGN}
    for number in before:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory("", "oneflow-conformance-", ignore_cleanup_errors=True) as at:
        yield Path(at)


def is_debugged() -> bool:
    """A debugger or a tracer follows this process, so the user wants the backend in it."""
    status = Path("/proc/self/status")
    is_traced = status.exists() and re.search(rb"^TracerPid:\s*[1-9]", status.read_bytes(), re.M)
    return bool(is_traced or sys.gettrace())


def log_of(scratch: Path, process: str) -> Path:
    return scratch / f"{process}.log"


def read_log(path: Path) -> str:
    """Its end, if a backend has flooded it."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - LOG_BYTES_READ, 0))
        return file.read(LOG_BYTES_READ).decode(errors="replace")
    return ""


def log_tail(path: Path) -> str:
    """The last words of a process: up to the innermost frames of faulthandler's traceback."""
    told = [
        line[:300]
        for line in read_log(path).splitlines()
        if line.strip()
        and not line.startswith("Extension modules:")
        and not any(f"{os.sep}{name}{os.sep}" in line for name in ("_pytest", "pluggy", "execnet"))
    ]
    if len(told) > 2 * LOG_LINES_SHOWN:
        told[LOG_LINES_SHOWN:-LOG_LINES_SHOWN] = ["..."]
    return "\n".join(told)
