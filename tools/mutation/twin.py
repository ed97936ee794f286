"""A second copy of the reference, imported from texts in memory."""

import importlib
import importlib.util
import re
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import spec_ref

NAME = "spec_twin"
PACKAGE = Path(spec_ref.__file__).parent


@cache
def _compiled(file, source):
    return compile(re.sub(r"\bspec_ref\b", NAME, source), f"{NAME}/{file}", "exec")


class _Importer:
    def __init__(self, replaced):
        self._replaced = replaced

    def find_spec(self, name, path, target=None):
        root, *rest = name.split(".")
        if root != NAME:
            return None
        is_package = PACKAGE.joinpath(*rest).is_dir()
        file = "/".join([*rest, "__init__"] if is_package else rest) + ".py"
        return importlib.util.spec_from_loader(name, self, origin=file, is_package=is_package)

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        file = module.__spec__.origin
        source = self._replaced.get(file) or (PACKAGE / file).read_text()
        exec(_compiled(file, source), vars(module))


def backend(replaced):
    """`replaced` has the new text of some files, by their paths in the package."""
    for name in [name for name in sys.modules if name.partition(".")[0] == NAME]:
        del sys.modules[name]
    sys.meta_path.insert(0, _Importer(replaced))
    try:
        flow = importlib.import_module(NAME)
        # Off the CPU, so that a change to how tensors move between devices shows.
        flow.register_device("trial", flow.kernels.host.OracleKernels)
        return replace(spec_ref.load_backend("reference"), flow=flow, device="trial")
    finally:
        del sys.meta_path[0]
