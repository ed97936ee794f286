"""Data that is kept in a folder, with a TOML file for each family."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def read_tables(folder: Path) -> dict[str, Any]:
    """Tables of one name are joined, and so are arrays, in the order of the files' names."""
    joined: dict[str, Any] = {}
    for path in sorted(folder.glob("*.toml")):
        for name, table in tomllib.loads(path.read_text(encoding="utf-8")).items():
            if isinstance(table, list):
                joined.setdefault(name, []).extend(table)
                continue
            for key in joined.setdefault(name, {}).keys() & table.keys():
                raise ValueError(f"{path.name} repeats {name}.{key}")
            joined[name] |= table
    return joined
