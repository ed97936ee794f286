"""Backends of which rank 1 misbehaves: ``tests.ranks.doubles:NAME``."""

import os
import time

import spec_ref
from spec_ref.core import ranks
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


def cannot_start():
    if ranks.world().rank == 1:
        raise spec_ref.BackendUnavailable("rank 1 has no device")
    return spec_ref.load_backend("reference")
