"""Writing part files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from spec_ref.drafts import drafted
from spec_ref.kernels.record_encoding import encode_record


class OFRecordWriter:
    """Writes one part file. Use it in a ``with`` block, or call `close`.

    The file takes its name only once it is complete, so a failure leaves an earlier one whole.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.path.isdir(path):
            raise IsADirectoryError(f"{path} is a directory; name the part, as in {path}/part-0")
        self._draft = ExitStack()
        self._file = self._draft.enter_context(drafted(Path(path)))

    def write(self, features: Mapping[str, object]) -> None:
        """Append a record. Each value is a scalar, a list or an array, which is flattened.

        Bytes and text make a bytes list, Python floats a float list and Python ints an int64
        list. NumPy values take the narrowest list that holds their dtype.
        """
        self._file.write(encode_record(features))

    def close(self) -> None:
        self._draft.close()

    def __enter__(self) -> OFRecordWriter:
        return self

    def __exit__(self, *failure: Any) -> None:
        self._draft.__exit__(*failure)
