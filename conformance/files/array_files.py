"""Reading ``.npy`` files, and zips of them, that may be damaged or may expand without end."""

from __future__ import annotations

import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from spec_ref.kernels.floats import BFLOAT16
from spec_ref.limits import Limit

EXPANDED_BYTES = Limit("the expanded size of a replay file, a vector or an output", 2**28, "bytes")
MEMBERS = Limit("the number of files in a replay file, a vector or an output", 10_000)
# zipfile expands the other methods without regard to the size that a member declares.
METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


@contextmanager
def _damage_as_value_error() -> Iterator[None]:
    """zipfile, zlib and NumPy's header parser each have errors of their own."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except OSError as error:
        raise ValueError(error.strerror or str(error)) from None
    except Exception as error:
        raise ValueError(str(error) or type(error).__name__) from None


def read_zip(path: Path) -> dict[str, bytes]:
    """The content of each member. A ValueError says what is wrong."""
    with _damage_as_value_error(), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        MEMBERS.check(len(members))
        EXPANDED_BYTES.check(sum(member.file_size for member in members))
        contents = {}
        for member in members:
            if member.compress_type not in METHODS:
                raise ValueError(f"{member.filename} is neither stored nor deflated")
            with archive.open(member) as file:
                contents[member.filename] = file.read(member.file_size + 1)
        return contents


def array_of(content: bytes) -> np.ndarray:
    with _damage_as_value_error():
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    if array.dtype == "V2":  # What NumPy makes of bfloat16.
        return array.view(np.uint16)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"it holds {array.dtype}, not numbers")
    return array


def storable(array: np.ndarray) -> np.ndarray:
    """The format has no bfloat16, so that is stored as its bits."""
    return array.view(np.uint16) if array.dtype == BFLOAT16 else array


def from_bits(array: np.ndarray) -> np.ndarray:
    if array.dtype.name != "uint16":
        raise ValueError(f"it holds {array.dtype}, not the bits of bfloat16")
    return array.astype(np.uint16).view(BFLOAT16)


def member(contents: dict[str, bytes], name: str) -> np.ndarray:
    """An array of an ``.npz``."""
    if f"{name}.npy" not in contents:
        raise ValueError(f"it has no array {name}")
    return array_of(contents[f"{name}.npy"])


def read_array(path: Path, name: str) -> np.ndarray:
    """That of an ``.npy``, or the one of this name in an ``.npz``."""
    with _damage_as_value_error():
        EXPANDED_BYTES.check(path.stat().st_size)
        content = path.read_bytes()
    return member(read_zip(path), name) if content.startswith(b"PK") else array_of(content)
