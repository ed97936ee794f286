"""Runs a command, and ends every process that it started once it ends.

A backend's helper processes inherit its pipes. One that outlived a crash would keep them open, and
the reader would wait for ever. This is a script, so that it starts at once:

    python keeper.py PARENT SCRATCH COMMAND...

SIGTERM ends the command now, and so does the death of PARENT. SIGINT asks it to stop.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil

PR_SET_CHILD_SUBREAPER = 36
SIGNALLED = 128
"""As in a shell, the exit status after a signal is this plus its number."""
CHECK_SECONDS = 0.25
# After SIGTERM, for a helper to release its device or its shared memory.
HELPER_SECONDS = 1.0
# A process that is stuck in a driver outlasts SIGKILL.
KILL_SECONDS = 5.0


class Keeper:
    def __init__(self, parent: int) -> None:
        self._parent, self._self = parent, psutil.Process()
        prctl = getattr(ctypes.CDLL(None), "prctl", None)
        # On Linux orphans become this process's children. Elsewhere they are noted beforehand.
        self._adopts = prctl is not None and prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0
        self._noted: set[psutil.Process] = set()
        self._requests: set[int] = set()

    @property
    def is_orphan(self) -> bool:
        return os.getppid() != self._parent

    def run(self, command: list[str]) -> int:
        """The command's exit status."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda number, _: self._requests.add(number))
        process = subprocess.Popen(command, close_fds=False)
        # The command stays in the terminal's group. This one outlives a signal to all of that.
        os.setpgid(0, 0)
        signal.signal(signal.SIGALRM, lambda *_: self._check(process.pid))
        signal.setitimer(signal.ITIMER_REAL, CHECK_SECONDS, CHECK_SECONDS)
        while (ended := os.wait())[0] != process.pid:
            pass
        signal.setitimer(signal.ITIMER_REAL, 0)
        process.returncode = status = os.waitstatus_to_exitcode(ended[1])
        self._end_helpers()
        return status if status >= 0 else SIGNALLED - status

    def _check(self, pid: int) -> None:
        if not self._adopts:
            self._descendants()
        with contextlib.suppress(ProcessLookupError):
            if self.is_orphan or signal.SIGTERM in self._requests:
                os.kill(pid, signal.SIGKILL)
            elif self._requests:
                self._requests.clear()
                os.kill(pid, signal.SIGTERM)

    def _descendants(self) -> set[psutil.Process]:
        self._noted = {p for p in self._noted if p.is_running()} | {*self._self.children(True)}
        return self._noted

    def _end_helpers(self) -> None:
        began, number = time.monotonic(), signal.SIGTERM
        # Again and again, since a helper may be starting others.
        while (helpers := self._descendants()) and time.monotonic() < began + KILL_SECONDS:
            for helper in helpers:
                with contextlib.suppress(psutil.Error):
                    helper.send_signal(number)
            psutil.wait_procs(helpers, HELPER_SECONDS)
            number = signal.SIGKILL


if __name__ == "__main__":
    keeper = Keeper(int(sys.argv[1]))
    exit_status = keeper.run(sys.argv[3:])
    if keeper.is_orphan:
        shutil.rmtree(sys.argv[2], ignore_errors=True)
    sys.exit(exit_status)
