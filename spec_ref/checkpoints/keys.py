"""Bounding the time that a checkpoint's keys take to hash and compare."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from spec_ref.checkpoints import storable
from spec_ref.checkpoints.trees import Steps, walk
from spec_ref.limits import Limit

# About a second. A key that is written out in full and has a hash of its own counts for nothing.
KEY_WORK = Limit("the work of hashing a checkpoint's shared or colliding keys", 50_000_000, "steps")
BYTES_PER_STEP = 64


class KeyBudget:
    """Python hashes a tuple anew at each use, so 60 pairs that share their halves take years."""

    def __init__(self) -> None:
        self._work = 0
        # Each object is kept, so that no later one can have its id.
        self._steps: dict[int, tuple[int, object]] = {}

    def admit(self, keys: Iterable[Any]) -> None:
        """Call it with the keys of one dict or set, before they are hashed."""
        hashes: Counter[int] = Counter()
        for key in keys:
            if type(key) is str and len(key) < BYTES_PER_STEP:
                continue
            is_nested = isinstance(key, (tuple, frozenset))
            steps = walk(key, self._of_container) if is_nested else self._of_leaf(key)
            # It is compared with each earlier key that has its hash.
            code = hash(key)
            self._spend((steps + 1) * hashes[code])
            hashes[code] += 1

    def _of_container(self, container: Any) -> Steps:
        storable.check_key(container)
        steps = len(container)
        if id(container) not in self._steps:
            for part in container:
                is_nested = isinstance(part, (tuple, frozenset))
                steps += (yield part) if is_nested else self._of_leaf(part)
        return self._used(container, steps)

    def _of_leaf(self, leaf: Any) -> int:
        if type(leaf) is int:
            size = leaf.bit_length() // 8
        else:
            storable.check_key(leaf)
            size = len(leaf) if isinstance(leaf, (str, bytes)) else 0
        return self._used(leaf, size // BYTES_PER_STEP) if size >= BYTES_PER_STEP else 0

    def _used(self, part: object, steps: int) -> int:
        """The first use is free, since the file's length pays for it."""
        if id(part) in self._steps:
            steps = self._steps[id(part)][0]
            self._spend(steps)
        self._steps[id(part)] = steps, part
        return steps

    def _spend(self, steps: int) -> None:
        self._work += steps
        if self._work > KEY_WORK.most:
            raise KEY_WORK.error()
