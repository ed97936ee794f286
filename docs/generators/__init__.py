"""A Sphinx extension that writes docs/generated from the project's own sources."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

from generators import api, entries, evidence, families, kernels, maths, pictures, specification


def _generate(app: Any) -> None:
    folder = Path(app.srcdir, "generated")
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    pictures.draw_all(folder)
    for generator in (api, entries, evidence, families, kernels, specification):
        for name, text in generator.pages():
            (folder / name).write_text(text, encoding="utf-8")


def setup(app: Any) -> dict[str, bool]:
    app.connect("builder-inited", _generate)
    app.connect("autodoc-process-docstring", api.describe_bare_member)
    maths.register(app)
    return {"parallel_read_safe": True}
