"""What is raced: layers on real networks' shapes and on sizes just off them, and the networks."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from benchmarks.families import networks

MEMORY, PRODUCTS, NETWORKS = "Layers bound by memory", "Convolution and Linear", "Whole networks"
Shape = tuple[int, ...]
GPU_BATCHES = 8


class Task(NamedTuple):
    group: str
    name: str
    build: Callable[[Any], Any]
    """The module, from a namespace."""
    shape: Shape
    """The input's."""
    backward: bool = False
    """For a network, a whole training step."""
    second: str = ""
    """What else the module takes: a "tensor" like the input, or "classes"."""
    words: int = 0
    """If not 0, the input is integers below this."""
    reads_back: int = 0
    """How many tensors of the input's size a backward pass must read, besides the gradient."""
    is_random: bool = False

    @property
    def title(self) -> str:
        return self.name + self.backward * ("-training" if self.group == NETWORKS else "-backward")

    def enlarged(self) -> Task:
        """With a batch that keeps a GPU busy, and puts a layer well past its cache."""
        return self._replace(shape=(GPU_BATCHES * self.shape[0], *self.shape[1:]))


def _layer(name: str, *arguments: Any, training: bool = True, **options: Any) -> Any:
    return lambda flow: getattr(flow.nn, name)(*arguments, **options).train(training)


def _memory_bound() -> Iterator[Task]:
    def task(name: str, build: Any, *shape: int, reads_back: int = 1, **more: Any) -> Task:
        return Task(MEMORY, name, build, shape, reads_back=reads_back, **more)

    def add(flow: Any) -> Any:
        return networks.composed(flow, lambda self, x, other: x + other)

    yield task("relu", _layer("ReLU"), 16, 64, 112, 112)
    yield task("relu6", _layer("ReLU6"), 16, 144, 55, 57)
    yield task("hardswish", _layer("Hardswish"), 16, 64, 112, 112)
    yield task("silu", _layer("SiLU"), 16, 144, 56, 56)
    yield task("gelu", _layer("GELU"), 16, 197, 3072)
    yield task("add", add, 16, 256, 56, 56, second="tensor", reads_back=0)
    yield task("dropout", _layer("Dropout", 0.1), 32, 197, 768, reads_back=0, is_random=True)
    yield task("softmax", _layer("Softmax", -1), 16, 12, 197, 197)
    yield task("layer-norm", _layer("LayerNorm", 768), 32, 197, 768)
    yield task("layer-norm-190", _layer("LayerNorm", 190), 64, 197, 190)
    yield task("group-norm", _layer("GroupNorm", 32, 256), 8, 256, 56, 56)
    yield task("batch-norm-56x56", _layer("BatchNorm2d", 64), 32, 64, 56, 56)
    yield task("batch-norm-7x7", _layer("BatchNorm2d", 960), 64, 960, 7, 7)
    yield task("batch-norm-eval", _layer("BatchNorm2d", 96, training=False), 32, 96, 55, 57)
    yield task("cross-entropy", _layer("CrossEntropyLoss"), 256, 32003, second="classes")
    yield task("bce-with-logits", _layer("BCEWithLogitsLoss"), 64, 1, 256, 256, second="tensor")
    yield task("embedding", _layer("Embedding", 8000, 768), 32, 512, words=8000)
    yield task("max-pool", _layer("MaxPool2d", 3, 2, 1), 16, 64, 112, 112, reads_back=0)
    yield task("average-pool", _layer("AvgPool2d", 2), 16, 128, 55, 57, reads_back=0)
    yield task("global-pool", _layer("AdaptiveAvgPool2d", 1), 64, 1280, 7, 7, reads_back=0)
    yield task("reflection-pad", _layer("ReflectionPad2d", 1), 8, 64, 128, 128, reads_back=0)
    yield task("pixel-shuffle", _layer("PixelShuffle", 2), 8, 256, 56, 56, reads_back=0)
    yield task("unfold", _layer("Unfold", 3, padding=1), 4, 64, 56, 56, reads_back=0)


def _products() -> Iterator[Task]:
    def conv(name: str, batch: int, side: int, *arguments: int, **options: Any) -> Task:
        build = _layer("Conv2d", *arguments, **options)
        return Task(PRODUCTS, f"conv-{name}", build, (batch, arguments[0], side, side))

    yield conv("7x7-stem", 8, 224, 3, 64, 7, 2, 3)
    yield conv("3x3-56x56", 8, 56, 64, 64, 3, 1, 1)
    yield conv("3x3-57x57", 7, 57, 65, 63, 3, 1, 1)
    yield conv("3x3-stride-2", 8, 56, 64, 128, 3, 2, 1)
    yield conv("3x3-14x14", 8, 14, 256, 256, 3, 1, 1)
    yield conv("3x3-7x7", 8, 7, 512, 512, 3, 1, 1)
    yield conv("3x3-one-image", 1, 66, 128, 128, 3)
    yield conv("9x9-to-3", 1, 264, 32, 3, 9)
    yield conv("1x1-reduce", 8, 56, 256, 64, 1)
    yield conv("1x1-expand", 8, 56, 24, 144, 1)
    yield conv("depthwise", 8, 56, 144, 144, 3, 1, 1, groups=144)
    yield conv("depthwise-stride-2", 8, 14, 576, 576, 3, 2, 1, groups=576)
    yield conv("depthwise-7x7", 8, 56, 96, 96, 7, 1, 3, groups=96)
    yield conv("32-groups", 8, 28, 256, 256, 3, 1, 1, groups=32)
    yield Task(
        PRODUCTS, "conv-transpose", _layer("ConvTranspose2d", 128, 64, 4, 2, 1), (8, 128, 32, 32)
    )
    yield Task(PRODUCTS, "linear-tokens", _layer("Linear", 768, 3072), (4, 197, 768))
    yield Task(PRODUCTS, "linear-narrow", _layer("Linear", 190, 577), (8, 197, 190))
    yield Task(PRODUCTS, "linear-few-rows", _layer("Linear", 2048, 1000), (8, 2048))


def _networks() -> Iterator[Task]:
    yield Task(
        NETWORKS, "style-transfer", networks.style_transfer, (2, 3, 256, 256), second="tensor"
    )
    for name, build in (
        ("resnet-18", networks.resnet18),
        ("mobilenet-v2", networks.mobilenet_v2),
        ("vit-tiny", networks.vit),
    ):
        yield Task(NETWORKS, name, build, (8, 3, 224, 224), second="classes")


TASKS = {
    task.title: task
    for forward in (*_memory_bound(), *_products(), *_networks())
    for task in (forward, forward._replace(backward=True))
}
REHEARSED = {
    "softmax-backward": (1, 2, 3, 197),
    "conv-1x1-expand-backward": (1, 24, 4, 4),
    "style-transfer-training": (1, 3, 8, 8),
}
"""Inputs that are small enough for the emulator."""
