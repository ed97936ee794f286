"""The declaration of each class. A new file here is found by itself."""

import importlib
import pkgutil

from conformance.model.layer_spec import SUBJECTS

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

FIVE = tuple(name for name, subject in SUBJECTS.items() if subject.profile == "core")

__all__ = ["FIVE", "SUBJECTS"]
