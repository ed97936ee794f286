"""Four networks at real sizes. Each is built from the namespace it is given: ours, or ``torch``."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

CLASSES = 1000


def composed(flow: Any, forward: Callable[..., Any], **members: Any) -> Any:
    """A module with these members, whose `forward` takes it and then its inputs."""
    module = type("Composed", (flow.nn.Module,), {"forward": forward})()
    for name, member in members.items():
        setattr(module, name, member)
    return module


def _residual(flow: Any, *body: Any, shortcut: Any = None) -> Any:
    return composed(
        flow,
        lambda self, x: self.body(x) + (x if self.shortcut is None else self.shortcut(x)),
        body=flow.nn.Sequential(*body),
        shortcut=shortcut,
    )


def style_transfer(flow: Any) -> Any:
    """Johnson, Alahi and Fei-Fei's transformation network, with instance norm."""
    nn = flow.nn

    def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> list[Any]:
        return [nn.ReflectionPad2d(size // 2), nn.Conv2d(inputs, outputs, size, stride)]

    def stage(inputs: int, outputs: int, size: int, stride: int = 1) -> list[Any]:
        norm = nn.InstanceNorm2d(outputs, affine=True)
        return [*convolution(inputs, outputs, size, stride), norm, nn.ReLU()]

    return nn.Sequential(
        *stage(3, 32, 9),
        *stage(32, 64, 3, 2),
        *stage(64, 128, 3, 2),
        *(_residual(flow, *stage(128, 128, 3), *stage(128, 128, 3)[:-1]) for _ in range(5)),
        *(nn.Upsample(scale_factor=2), *stage(128, 64, 3)),
        *(nn.Upsample(scale_factor=2), *stage(64, 32, 3)),
        *convolution(32, 3, 9),
    )


def _normalized(
    nn: Any, inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1
) -> list[Any]:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


def resnet18(flow: Any) -> Any:
    nn = flow.nn
    layers = [*_normalized(nn, 3, 64, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)]
    inputs = 64
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // inputs
        first, second = (
            _normalized(nn, inputs, outputs, 3, stride),
            _normalized(nn, outputs, outputs, 3),
        )
        shortcut = nn.Sequential(*_normalized(nn, inputs, outputs, 1, 2)) if stride > 1 else None
        block = _residual(flow, *first, nn.ReLU(inplace=True), *second, shortcut=shortcut)
        layers += [block, nn.ReLU(inplace=True)]
        inputs = outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, CLASSES))


def mobilenet_v2(flow: Any) -> Any:
    """Without its dropout, so that the two sides can be compared."""
    nn = flow.nn

    def stage(*geometry: int) -> list[Any]:
        return [*_normalized(nn, *geometry), nn.ReLU6(inplace=True)]

    layers = [*stage(3, 32, 3, 2), *stage(32, 32, 3, 1, 32), *_normalized(nn, 32, 16, 1)]
    inputs = 16
    for outputs, count, stride in [
        *((24, 2, 2), (32, 3, 2), (64, 4, 2)),
        *((96, 3, 1), (160, 3, 2), (320, 1, 1)),
    ]:
        for block in range(count):
            wide = 6 * inputs
            body = [*stage(inputs, wide, 1), *stage(wide, wide, 3, 1 if block else stride, wide)]
            body += _normalized(nn, wide, outputs, 1)
            layers += [_residual(flow, *body)] if block else body
            inputs = outputs
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, CLASSES)
    return nn.Sequential(*layers, *stage(320, 1280, 1), *head)


def vit(flow: Any, width: int = 192, heads: int = 3, depth: int = 12) -> Any:
    """ViT-Tiny on patches of 16, with attention written out."""
    nn = flow.nn

    def attend(self: Any, x: Any) -> Any:
        batch, length, _ = x.shape
        q, k, v = x.reshape(batch, length, 3, heads, -1).permute(2, 0, 3, 1, 4).unbind(0)
        weights = (q @ k.transpose(-2, -1) * (width // heads) ** -0.5).softmax(-1)
        return (weights @ v).transpose(1, 2).reshape(batch, length, width)

    def embed(self: Any, x: Any) -> Any:
        patches = self.patches(x).flatten(2).transpose(1, 2)
        return flow.cat([self.token.expand(len(x), -1, -1), patches], 1) + self.places

    layers = [
        composed(
            flow,
            embed,
            patches=nn.Conv2d(3, width, 16, 16),
            token=nn.Parameter(0.02 * flow.randn(1, 1, width)),
            places=nn.Parameter(0.02 * flow.randn(1, 197, width)),
        )
    ]
    for _ in range(depth):
        attention = nn.Linear(width, 3 * width), composed(flow, attend), nn.Linear(width, width)
        mlp = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        layers += [_residual(flow, nn.LayerNorm(width), *part) for part in (attention, mlp)]
    first_token = composed(flow, lambda self, x: x[:, 0])
    return nn.Sequential(*layers, nn.LayerNorm(width), first_token, nn.Linear(width, CLASSES))
