"""Which values a checkpoint can give back as they were."""

from __future__ import annotations

from collections import OrderedDict
from types import MemberDescriptorType
from typing import Any

import numpy as np

from spec_ref.core.dtypes import DType
from spec_ref.core.tensor import Tensor

SCALARS = (type(None), bool, int, float, str)
# Other libraries add dtypes of these kinds, such as 8-bit floats, which have other characters.
REAL_KINDS, REAL_CHARACTERS = "biuf", "?bBhHiIlLqQefdg"


def check(value: Any) -> None:
    """A TypeError says what would be lost. What a container holds is not looked at."""
    if type(value) in (*SCALARS, bytes, tuple, list, dict) or isinstance(value, (Tensor, DType)):
        return
    name = type(value).__name__
    if isinstance(value, (bytes, tuple, list, dict)):
        # A subclass comes back as its base, which is equal to it.
        if lost := _attributes(value):
            raise TypeError(
                f"a checkpoint would lose the attribute {lost[0]!r} of this {name}; "
                "save plain dicts, lists and tuples"
            )
    elif isinstance(value, memoryview):
        if value.format.lstrip("@=<>!") != "B" or value.ndim != 1 or not value.c_contiguous:
            raise TypeError(
                "a checkpoint holds a memoryview only of contiguous bytes, but this one has format "
                f"{value.format!r}, shape {value.shape} and strides {value.strides}; "
                "save numpy.asarray() of it, or its tobytes()"
            )
    elif isinstance(value, (np.ndarray, np.generic)):
        _check_array(value)
    else:
        hint = "; save its state_dict()" if hasattr(value, "state_dict") else ""
        raise TypeError(
            "a checkpoint holds tensors, real arrays, numbers, text, bytes, None, and dicts, "
            f"lists and tuples of those, but not this {name}{hint}"
        )


def check_key(key: Any) -> None:
    """A key, or a part of one, comes back as its base, so it must hash and compare like that."""
    kind: Any = type(key)
    for base in (tuple, bytes, list, dict, np.ndarray):
        if isinstance(key, base) and not isinstance(key, np.generic):
            is_alike = kind.__hash__ is base.__hash__ and kind.__eq__ is base.__eq__
            if not is_alike or base.__hash__ is None:
                raise TypeError(
                    f"a key holds a {kind.__name__}, which would not serve as the same key "
                    f"once it is loaded as a {base.__name__}"
                )


def _check_array(value: np.ndarray | np.generic) -> None:
    dtype, name = value.dtype, type(value).__name__
    if dtype.kind not in REAL_KINDS or dtype.char not in REAL_CHARACTERS:
        raise TypeError(f"a checkpoint holds NumPy's real numbers, but not this {name} of {dtype}")
    if dtype.fields or dtype.metadata:
        raise TypeError(f"a checkpoint would lose the fields or metadata of this {name}'s dtype")
    # A memmap differs from an array only in where its values are.
    if type(value) not in (np.ndarray, np.memmap, dtype.type):
        is_masked = hasattr(value, "mask")
        lost = "mask" if is_masked else "class"
        hint = "its data and its mask apart" if is_masked else "numpy.asarray() of it"
        raise TypeError(f"a checkpoint would lose the {lost} of this {name}; save {hint}")


def _attributes(value: Any) -> list[str]:
    """Those of the instance that are not stored."""
    found = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        if "__slots__" in vars(cls):
            slots = (n for n, slot in vars(cls).items() if isinstance(slot, MemberDescriptorType))
            found |= {name: getattr(value, name) for name in slots if hasattr(value, name)}
    if isinstance(value, OrderedDict):
        found.pop("_metadata", None)
    # The typing module leaves this one.
    found.pop("__orig_class__", None)
    # Some dicts offer their items as attributes too.
    items = value if isinstance(value, dict) else {}
    return [name for name in found if name not in items or items[name] is not found[name]]
