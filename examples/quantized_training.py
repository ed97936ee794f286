"""Trains through instance norm, upsampling and fake quantisation, then saves and loads."""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import numpy as np

import spec_ref as flow

CHANNELS, STEPS, LEARNING_RATE = 3, 30, 0.5


class Model(flow.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm = flow.nn.InstanceNorm2d(CHANNELS, affine=True)
        self.upsample = flow.nn.Upsample(scale_factor=2, mode="bilinear")
        self.observer = flow.nn.MovingAverageMinMaxObserver(
            stop_update_after_iters=STEPS, quantization_scheme="affine", momentum=0.5
        )
        self.quantize = flow.nn.FakeQuantization(quantization_scheme="affine")

    def forward(self, x: flow.Tensor, step: int) -> flow.Tensor:
        y = self.upsample(self.norm(x))
        scale, zero_point = self.observer(y, flow.tensor([step], device=y.device))
        return self.quantize(y, scale, zero_point)


def batch(random: np.random.Generator, device: str) -> tuple[flow.Tensor, flow.Tensor]:
    """Noise, and what a model with other weights, and no quantiser, makes of it."""
    x = flow.tensor(random.normal(3, 2, (4, CHANNELS, 8, 8)), flow.float32, device)
    weight, bias = (
        flow.tensor(values, device=device).reshape(CHANNELS, 1, 1)
        for values in ([2.0, 0.5, -1.0], [0.0, 1.0, -0.5])
    )
    plain = flow.nn.InstanceNorm2d(CHANNELS)(x) * weight + bias
    return x, flow.nn.functional.interpolate(plain, scale_factor=2, mode="bilinear")


def train(model: Model, random: np.random.Generator, device: str) -> None:
    for step in range(STEPS):
        x, target = batch(random, device)
        error = model(x, step) - target
        loss = (error * error).sum() * (1 / error.numel())
        model.zero_grad()
        loss.backward()
        with flow.no_grad():
            for parameter in model.parameters():
                assert parameter.grad is not None
                parameter.sub_(parameter.grad * LEARNING_RATE)
        if step % 10 == 0 or step == STEPS - 1:
            print(f"step {step}: loss {loss.item():.5f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="the file to write")
    parser.add_argument("--device", default="cpu", help="such as cpu, numba or cuda")
    arguments = parser.parse_args()
    random, device = np.random.default_rng(0), arguments.device

    trained, loaded = Model().to(device), Model().to(device)
    train(trained, random, device)
    flow.save(trained.state_dict(), arguments.checkpoint)
    loaded.load_state_dict(flow.load(arguments.checkpoint))

    x, _ = batch(random, device)
    if not np.array_equal(trained.eval()(x, STEPS).numpy(), loaded.eval()(x, STEPS).numpy()):
        sys.exit("error: the loaded model gives other outputs")
    print("the loaded model gives the same outputs")


if __name__ == "__main__":
    main()
