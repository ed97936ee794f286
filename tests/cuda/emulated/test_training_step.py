"""A warm training step leaves the host free to run ahead of the device."""

import importlib
from collections import deque

import pytest

from conformance.operators.networks import FILES
from spec_ref_cupy_emulated.stand_in import DEVICE_TO_HOST


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES.values())
def test_a_warm_step_neither_waits_nor_copies_to_the_host(gpu, monkeypatch, name):
    file = importlib.import_module(f"conformance.networks.{name}")
    network = file.Network().cuda()
    optimizer, (x, target) = file.optimizer(network.parameters()), next(file.batches("cuda"))

    def step():
        optimizer.zero_grad()
        file.loss(network(x), target).backward()
        optimizer.step()

    # Only the host's calls matter, so no block is run.
    gpu.manner = gpu.manner._replace(last_blocks=0)
    step()
    monkeypatch.setattr(gpu, "recent_copies", deque())
    waits = gpu.waits
    gpu.recent_launches.clear()
    step()
    assert gpu.recent_launches[-1].expression.startswith(("sgd_step", "adam_step"))
    assert gpu.waits == waits
    assert DEVICE_TO_HOST not in [copy.kind for copy in gpu.recent_copies]
