"""Writing part files."""

from __future__ import annotations

import atexit
import os
import threading
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from spec_ref.drafts import Draft, naming
from spec_ref.kernels.record_encoding import encode_record

_writers: weakref.WeakSet[OFRecordWriter] = weakref.WeakSet()


class OFRecordWriter:
    """Writes one part file. Use it in a ``with`` block, or call `close`.

    The file takes its name only once it is complete, so a failure leaves an earlier one whole.
    Threads may share a writer, but a forked process may not write to its parent's.
    """

    _draft: Draft | None = None
    """None once it is published or discarded."""
    _failure: BaseException | None = None
    _has_warned = False

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if os.path.isdir(path):
            raise IsADirectoryError(f"{path} is a directory; name the part, as in {path}/part-0")
        self._path, self._process, self._lock = os.fspath(path), os.getpid(), threading.RLock()
        self._draft = Draft(path)
        _writers.add(self)

    def write(self, features: Mapping[str, object]) -> None:
        """Append a record. Each value is a scalar, a list or an array, which is flattened.

        Bytes and text make a bytes list, Python floats a float list and Python ints an int64
        list. NumPy values take the narrowest list that holds their dtype.

        A record that cannot be encoded is left out, and the writer goes on. If writing to the disk
        fails, the part is discarded, and each later `write` and `close` raises.
        """
        if self._process != os.getpid():
            raise RuntimeError(
                f"the writer of {self._path} belongs to the process that opened it; "
                "give each process a writer and a part of its own"
            )
        record = encode_record(features)
        with self._writing() as draft:
            if draft is None:
                raise ValueError(f"the writer of {self._path} is closed")
            draft.file.write(record)
            # A forked process would write whatever stays in the buffer a second time.
            draft.file.flush()

    def close(self) -> None:
        """Give the part its name. In a forked process this leaves the part to the parent."""
        if self._process != os.getpid():
            self._discard()
            return
        with self._writing() as draft:
            if draft is not None:
                draft.publish()
                self._draft = None

    def __enter__(self) -> OFRecordWriter:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None or self._process != os.getpid():
            self.close()
        else:
            with self._lock:
                self._discard()

    def __del__(self) -> None:
        try:
            self._warn_if_open()
        finally:
            self._discard()

    @contextmanager
    def _writing(self) -> Iterator[Draft | None]:
        """One thread at a time. A failure may have left half a record, so it ends the part."""
        with self._lock, naming(self._path):
            if self._failure is not None:
                problem = "the part was discarded after an earlier failure"
                if isinstance(self._failure, OSError) and self._failure.errno is not None:
                    reason = f"{self._failure.strerror}; {problem}"
                    raise OSError(self._failure.errno, reason) from self._failure
                raise RuntimeError(f"{self._path}: {problem}") from self._failure
            try:
                yield self._draft
            except BaseException as failure:
                if self._draft is not None:
                    self._failure = failure
                    self._discard()
                raise

    def _discard(self) -> None:
        draft, self._draft = self._draft, None
        if draft is not None:
            draft.discard()

    def _warn_if_open(self) -> None:
        if self._draft is not None and self._process == os.getpid() and not self._has_warned:
            self._has_warned = True
            # Python hides a ResourceWarning by default.
            warnings.warn(
                f"the OFRecordWriter of {self._path} was not closed, and its records are lost "
                "unless it is; use it in a with block, or call close()",
                RuntimeWarning,
                stacklevel=3,
            )


@atexit.register
def _warn_of_open_writers() -> None:
    """Python may never delete them. They stay open, since an owner's ``__del__`` may close them."""
    for writer in list(_writers):
        writer._warn_if_open()
