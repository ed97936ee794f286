"""A user's network, and backends that are wrong only in its one layer with seven channels."""

import os
from dataclasses import replace

import spec_ref
from spec_ref.kernels.host import HostMemory, OracleKernels
from tests.running import with_classes, with_kernels

SOURCE = """
import oneflow as flow
import oneflow.nn as nn
import oneflow.nn.functional as F

from blocks import block


class Scaled(nn.Module):
    def forward(self, x):
        return F.relu(x) * 2


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(block(3, 4), block(4, 7), block(7, 4))
        self.scaled, self.drop, self.head = Scaled(), nn.Dropout(0.3), nn.Linear(4, 2)

    def forward(self, x):
        return self.head(self.drop(self.scaled(self.body(x))).mean((2, 3)).sigmoid())


def build():
    return Net(), flow.randn(2, 3, 6, 5)
"""
BLOCKS = """
import oneflow.utils.data as data
from oneflow import nn


class Unused(data.Dataset):
    pass


def block(inputs, outputs):
    conv = nn.Conv2d(inputs, outputs, 3, padding=1)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(True))
"""
DEEP = "body.1.1"


def write(folder):
    (folder / "blocks.py").write_text(BLOCKS)
    (folder / "net.py").write_text(SOURCE)
    return folder / "net.py"


class Sound(OracleKernels):
    def batch_norm(self, x, *rest):
        y, saved = super().batch_norm(x, *rest)
        return y, [saved]

    def batch_norm_backward(self, dy, x, weight, saved, *rest):
        return super().batch_norm_backward(dy, x, weight, saved[0], *rest)


class Forward(Sound):
    def batch_norm(self, x, *rest):
        y, saved = super().batch_norm(x, *rest)
        y[-1, 6:, -1] *= 1.001
        return y, saved


class Backward(Sound):
    def batch_norm_backward(self, dy, *rest):
        dx, dweight, dbias = super().batch_norm_backward(dy, *rest)
        dweight[6:] *= 1.01
        return dx, dweight, dbias


class Buffer(Sound):
    def batch_norm(self, x, weight, bias, mean, *rest):
        results = super().batch_norm(x, weight, bias, mean, *rest)
        mean[6:] = 0
        return results


class Input(Sound):
    def batch_norm(self, x, *rest):
        results = super().batch_norm(x, *rest)
        x[:, 6:] = 0
        return results


class Raising(Sound):
    def batch_norm(self, x, *rest):
        if x.shape[1] == 7:
            raise RuntimeError("no plan for \x1b[31m seven")
        return super().batch_norm(x, *rest)


class Crashing(Sound):
    def batch_norm(self, x, *rest):
        if x.shape[1] == 7:
            os.abort()
        return super().batch_norm(x, *rest)


class NormOnly(HostMemory):
    def batch_norm(self, *arguments):
        return OracleKernels().batch_norm(*arguments)


class ForwardNorm(spec_ref.nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x) * (1.001 if self.num_features == 7 else 1)


class BackwardNorm(spec_ref.nn.BatchNorm2d):
    def forward(self, x):
        return super().forward(x + (x - x.detach()) * (0.01 if self.num_features == 7 else 0))


def kernels(cls):
    return lambda: replace(with_kernels(cls), name=cls.__name__.lower())


sound, forward, crashing, norm_only = map(kernels, (Sound, Forward, Crashing, NormOnly))


def framework():
    return with_classes(BatchNorm2d=BackwardNorm)
