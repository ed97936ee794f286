"""Backends for several ranks: ``tests.ranks.doubles:NAME``. In most, rank 1 misbehaves."""

import atexit
import os
import time
from pathlib import Path

import spec_ref
from spec_ref.core import ranks
from spec_ref_cupy_emulated.interception import install
from tests.running import with_classes


def _on_rank_1(action):
    class Upsample(spec_ref.nn.Upsample):
        def forward(self, x):
            if spec_ref.env.get_rank() == 1:
                action()
            return super().forward(x)

    return with_classes(Upsample=Upsample)


def raises():
    return _on_rank_1(lambda: 1 / 0)


def aborts():
    return _on_rank_1(os.abort)


def exits_quietly():
    return _on_rank_1(lambda: os._exit(0))


def hangs():
    return _on_rank_1(lambda: time.sleep(1000))


def notes_contexts():
    """The emulator. Each process adds its rank, and the GPUs that it used, to a file."""
    contexts, rank = install().contexts, os.environ["MPI_LOCALRANKID"]

    @atexit.register
    def note():
        with Path(os.environ["CONTEXTS_FILE"]).open("a") as file:
            file.write(f"rank {rank}: {contexts}\n")

    return spec_ref.load_backend("cupy-emulated")


def cannot_start():
    if ranks.world().rank == 1:
        raise spec_ref.BackendUnavailable("rank 1 has no device")
    return spec_ref.load_backend("reference")
