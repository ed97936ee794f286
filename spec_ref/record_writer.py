"""Writing part files."""

from __future__ import annotations

import os
import uuid
from collections.abc import Mapping
from pathlib import Path

from spec_ref.kernels.record_encoding import encode_record


class OFRecordWriter:
    """Writes one part file. Use it in a ``with`` block, or call `close`.

    The file takes its name only once it is complete, so a failure leaves an earlier one whole.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).resolve()
        if self._path.is_dir():
            raise IsADirectoryError(f"{path} is a directory; name the part, as in {path}/part-0")
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._draft = self._path.with_name(f".{self._path.name}.{uuid.uuid4().hex}")
        self._file = self._draft.open("xb")

    def write(self, features: Mapping[str, object]) -> None:
        """Append a record. Each value is a scalar, a list or an array, which is flattened.

        Bytes and text make a bytes list, Python floats a float list and Python ints an int64
        list. NumPy values take the narrowest list that holds their dtype.
        """
        self._file.write(encode_record(features))

    def close(self) -> None:
        if not self._file.closed:
            self._file.close()
            self._draft.replace(self._path)

    def __enter__(self) -> OFRecordWriter:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        try:
            if error_type is None:
                self.close()
        finally:
            self._file.close()
            self._draft.unlink(missing_ok=True)
