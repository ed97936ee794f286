"""What each case asks of a device, as recorded on the reference by ``tools.corpus_hash``.

It has to be known without running the case: to choose the cases of a profile, and to place one
that is unsupported or filtered out in the support table.
"""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from conformance.model.cells import Cell

SHIPPED = Path(__file__).with_name("footprints.json")
OWN_DTYPE, GRADIENTS = "own", "gradients"


class Footprint(NamedTuple):
    cells: frozenset[Cell] = frozenset()
    """Of the kernel calls that it makes."""
    dtypes: frozenset[str] = frozenset()
    """The optional ones, besides the case's own, of which it makes tensors."""
    has_gradients: bool = False

    def text(self, dtype: str) -> str:
        """The same for each dtype of a case, as a rule."""
        cells = (c._replace(dtype=OWN_DTYPE) if c.dtype == dtype else c for c in self.cells)
        names = sorted(cell.name for cell in cells)
        return " ".join([*names, *sorted(self.dtypes), *[GRADIENTS] * self.has_gradients])


@cache
def _parsed(text: str, dtype: str) -> Footprint:
    words = text.replace(f"/{OWN_DTYPE}/", f"/{dtype}/").split()
    return Footprint(
        frozenset(Cell.named(word) for word in words if "/" in word),
        frozenset(word for word in words if "/" not in word and word != GRADIENTS),
        GRADIENTS in words,
    )


@cache
def _texts() -> dict[str, str]:
    return {key: text for text, keys in json.loads(SHIPPED.read_bytes()).items() for key in keys}


def find(keys: Sequence[str], dtype: str) -> Footprint:
    """`keys` name ever smaller groups of cases, and last the case itself."""
    texts = _texts()
    return _parsed(next((texts[key] for key in keys if key in texts), ""), dtype)


def file_text(texts: Mapping[tuple[str, ...], str]) -> str:
    """Each case is listed under the first of its keys whose cases all agree."""
    by_key, listed = defaultdict(set), defaultdict(set)
    for keys, text in texts.items():
        for key in keys:
            by_key[key].add(text)
    for keys, text in texts.items():
        if text:
            listed[text].add(next(key for key in keys if len(by_key[key]) == 1))
    return json.dumps({text: sorted(listed[text]) for text in sorted(listed)}, indent=0) + "\n"


def ship(text: str) -> None:
    SHIPPED.write_text(text, encoding="utf-8")
    _texts.cache_clear()
