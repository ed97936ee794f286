"""The processes of a job, and the one way in which they talk to each other.

Every message goes through `World.exchange`, which names the step that it belongs to. So a rank that
fails, exits or takes another path gives the others an error, where they would otherwise wait.
"""

from __future__ import annotations

import atexit
import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")

LAUNCHER_PREFIXES = ("PMI_", "PMIX_", "OMPI_")
LOCAL_RANK_VARIABLE = "SPEC_REF_LOCAL_RANK"
# Of MPICH, Open MPI and Slurm. The last two count over all machines, for want of better.
LAUNCHER_RANK_VARIABLES = (
    "MPI_LOCALRANKID",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "SLURM_LOCALID",
    "PMI_RANK",
    "PMIX_RANK",
)
LAUNCHER_LOCAL_SIZE_VARIABLES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE")
EXITED = "exit"
EAGER_SECONDS = 1e-4
NAP_SECONDS = 1e-4


class OutOfStep(RuntimeError):
    """The ranks came to different steps, or one did not come in time."""

    def __init__(self, message: str, steps: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.steps = steps


class World:
    """One process alone. With more than one rank, a subclass overrides `_deliver`."""

    rank, size = 0, 1
    _lost = ""

    def _deliver(self, letters: list[Any], seconds: float | None) -> list[Any]:
        return letters

    def exchange(self, step: str, items: Sequence[T], seconds: float | None = None) -> list[T]:
        """Give ``items[r]`` to each rank r, and return what each gave to this one.

        Every rank must call this with the same `step`, within `seconds` if that is given.
        """
        if self._lost:
            raise OutOfStep(self._lost)
        letters = self._deliver([(step, item) for item in items], seconds)
        steps = [theirs for theirs, _ in letters]
        if EXITED in steps:
            self._lost = f"rank {steps.index(EXITED)} has exited, so the others cannot go on"
        if len(set(steps)) > 1:
            places = ", ".join(f"rank {rank} is at {at!r}" for rank, at in enumerate(steps))
            raise OutOfStep(
                self._lost or f"every rank must make the same calls on global tensors: {places}",
                steps,
            )
        return [item for _, item in letters]

    def gather(self, step: str, item: T, seconds: float | None = None) -> list[T]:
        """Each rank's item, on every rank."""
        return self.exchange(step, [item] * self.size, seconds)

    def together(self, step: str, work: Callable[[], T]) -> T:
        """This rank's result of `work`. If that raises on any rank, this raises on all."""
        if self.size == 1:
            return work()
        try:
            result = work()
        except Exception as error:
            self.gather(step, _portable(error))
            raise
        for rank, theirs in enumerate(self.gather(step, None)):
            if theirs is not None:
                raise theirs from RuntimeError(f"the error below was raised on rank {rank}")
        return result


def _portable(error: Exception) -> Any:
    try:
        return pickle.loads(pickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


class MpiWorld(World):
    def __init__(self) -> None:
        try:
            from mpi4py import MPI
            from mpi4py.util import pkl5
        except (ImportError, RuntimeError) as error:
            raise RuntimeError(
                f"this process was started by mpiexec, but mpi4py cannot be loaded ({error}); "
                "pip install 'oneflow-nn-spec[mpi]'"
            ) from None
        # A communicator of our own, so that the program's MPI calls cannot mix with these.
        self._comm = pkl5.Intracomm(MPI.COMM_WORLD.Dup())
        self.rank, self.size = self._comm.Get_rank(), self._comm.Get_size()
        if self.size == 1 and _announced_size() > 1:
            raise RuntimeError(
                f"mpiexec started {_announced_size()} ranks, but mpi4py sees one: "
                "use the mpiexec of the MPI library that mpi4py loads"
            )
        self._is_finalized, self._process = MPI.Is_finalized, os.getpid()
        atexit.register(self._leave)

    def _deliver(self, letters: list[Any], seconds: float | None) -> list[Any]:
        others = [rank for rank in range(self.size) if rank != self.rank]
        sending = [self._comm.isend(letters[rank], rank) for rank in others]
        received, began = list(letters), time.monotonic()
        for rank in others:
            while not self._comm.iprobe(rank):
                self._pause(time.monotonic() - began, seconds)
            received[rank] = self._comm.recv(source=rank)
        for request in sending:
            request.wait()
        return received

    def _pause(self, waited: float, seconds: float | None) -> None:
        """MPI's own waiting spins, which starves the other ranks where they outnumber the cores."""
        if seconds is not None and waited > seconds:
            self._lost = f"not every rank came within {seconds:g} seconds"
            raise OutOfStep(self._lost)
        if waited > EAGER_SECONDS:
            time.sleep(NAP_SECONDS)

    def _leave(self) -> None:
        if not (self._lost or self._is_finalized()) and os.getpid() == self._process:
            self._deliver([(EXITED, None)] * self.size, None)


def _announced_size() -> int:
    """0 if a launcher gives no size."""
    return int(os.environ.get("PMI_SIZE") or os.environ.get("OMPI_COMM_WORLD_SIZE") or 0)


def is_launched() -> bool:
    """Whether this process may be one of several. Asking does not start MPI."""
    if size := _announced_size():
        return size > 1
    return "PMIX_RANK" in os.environ or "PMI_PORT" in os.environ or _mpi_has_company()


def _mpi_has_company() -> bool:
    mpi = sys.modules.get("mpi4py.MPI")
    is_running = mpi is not None and mpi.Is_initialized() and not mpi.Is_finalized()
    return bool(is_running and mpi and mpi.COMM_WORLD.Get_size() > 1)


@cache
def world() -> World:
    return MpiWorld() if is_launched() else World()


@cache
def local_rank() -> int:
    """This process's number among the ranks on its machine.

    It comes from the environment where it can, since starting MPI waits for every rank.
    """
    for name in (LOCAL_RANK_VARIABLE, *(LAUNCHER_RANK_VARIABLES if is_launched() else ())):
        if text := os.environ.get(name):
            if not text.isdecimal():
                raise RuntimeError(f"{name} must be an integer from 0, got {text!r}")
            return int(text)
    return world().rank if is_launched() else 0


def ranks_per_machine() -> int:
    """If the launcher does not say, all ranks are taken to be on one machine."""
    for name in LAUNCHER_LOCAL_SIZE_VARIABLES if is_launched() else ():
        if (text := os.environ.get(name, "")).isdecimal():
            return int(text)
    return world().size


@atexit.register
def _end_job_after_early_failure() -> None:
    """The others wait for this rank to start MPI, and mpiexec ends them only on a signal."""
    if hasattr(sys, "last_value") and "mpi4py.MPI" not in sys.modules and is_launched():
        sys.stdout.flush()
        sys.stderr.flush()
        signal.raise_signal(signal.SIGTERM)
