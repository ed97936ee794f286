"""A transformer that predicts the next token, with causal attention."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import spec_ref as flow
from conformance.networks import train

nn = flow.nn

WORDS, LENGTH, WIDTH, HEADS = 23, 9, 16, 2


class Attention(flow.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.qkv = nn.Linear(WIDTH, 3 * WIDTH)
        self.softmax = nn.Softmax(dim=-1)
        self.out = nn.Linear(WIDTH, WIDTH)

    def forward(self, x: flow.Tensor) -> flow.Tensor:
        batch, length, _ = x.shape
        parts = self.qkv(x).reshape(batch, length, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        q, k, v = parts.unbind(0)
        scores = q @ k.transpose(-2, -1) * q.size(-1) ** -0.5
        places = flow.arange(length, device=x.device)
        is_later = (places.unsqueeze(0) > places.unsqueeze(1)).expand(*scores.shape)
        weights = self.softmax(scores.masked_fill(is_later, -1e9))
        return self.out((weights @ v).transpose(1, 2).reshape(batch, length, WIDTH))


class Block(flow.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.attention = nn.LayerNorm(WIDTH), Attention()
        self.norm2 = nn.LayerNorm(WIDTH)
        self.mlp = nn.Sequential(
            nn.Linear(WIDTH, 2 * WIDTH), nn.GELU(), nn.Linear(2 * WIDTH, WIDTH)
        )

    def forward(self, x: flow.Tensor) -> flow.Tensor:
        x = x + self.attention(self.norm1(x))
        return x + self.mlp(self.norm2(x))


class Network(flow.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words = nn.Embedding(WORDS, WIDTH)
        self.places = nn.Parameter(flow.zeros(1, LENGTH, WIDTH))
        nn.init.normal_(self.places, std=0.02)
        self.blocks = nn.ModuleList([Block(), Block()])
        self.norm, self.head = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)

    def forward(self, tokens: flow.Tensor) -> flow.Tensor:
        x = self.words(tokens) + self.places
        for block in self.blocks:
            x = block(x)
        return self.head(self.norm(x))


def batches(device: str = "cpu") -> Iterator[tuple[flow.Tensor, flow.Tensor]]:
    """Tokens, and those that follow them."""
    random = np.random.RandomState(4)
    while True:
        text = random.randint(WORDS, size=(3, LENGTH + 1), dtype=np.int64)
        tokens, following = text[:, :-1].copy(), text[:, 1:].copy()
        yield flow.tensor(tokens, device=device), flow.tensor(following, device=device)


def loss(y: flow.Tensor, following: flow.Tensor) -> flow.Tensor:
    return nn.CrossEntropyLoss()(y.view(-1, WORDS), following.view(-1))


def optimizer(parameters: Iterable[flow.Tensor]) -> Any:
    return flow.optim.AdamW(parameters, lr=1e-3, weight_decay=0.1)


def build() -> tuple[flow.nn.Module, flow.Tensor]:
    return Network(), next(batches())[0]


if __name__ == "__main__":
    train(globals())
