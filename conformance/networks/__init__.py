"""Four small networks, which run on OneFlow too once they say ``import oneflow as flow``.

Each file has the class ``Network``; ``batches``, ``loss`` and ``optimizer`` to train it; and
``build``, which is what the command ``model`` takes. Run as a program, it trains for a few steps.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import Any

STEPS = 3


def train(names: Mapping[str, Any]) -> None:
    """`names` are those of a network's file."""
    network = names["Network"]()
    optimizer = names["optimizer"](network.parameters())
    for step, (x, target) in enumerate(islice(names["batches"](), STEPS), start=1):
        optimizer.zero_grad()
        loss = names["loss"](network(x), target)
        loss.backward()
        optimizer.step()
        print(f"step {step}: loss {loss.item():.4f}")
