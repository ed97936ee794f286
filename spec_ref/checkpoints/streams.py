"""Whole reads and writes on a stream, which may move fewer bytes than it is asked to."""

from __future__ import annotations

import errno
import io
from typing import BinaryIO

PIECE_BYTES = 2**20


def write_all(stream: BinaryIO, data: memoryview) -> None:
    while data:
        count: object = stream.write(data)
        if count is None and isinstance(stream, io.RawIOBase):
            raise BlockingIOError(errno.EAGAIN, "the stream is non-blocking, and is full")
        if type(count) is not int:
            # An object of the user's that does not count has taken everything.
            return
        if count <= 0:
            raise OSError(errno.EIO, f"the stream did not take the last {len(data):,} bytes")
        data = data[count:]


class Reader:
    """Reads no more than it is asked for, so that the stream may hold something else after."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def read(self, size: int) -> bytes:
        """Short only at the end. It goes by pieces, as a file may declare any `size`."""
        piece = self._piece(size)
        if len(piece) == size:
            return piece
        whole = io.BytesIO()
        while piece:
            whole.write(piece)
            piece = self._piece(size - whole.tell())
        return whole.getvalue()

    def readline(self) -> bytes:
        line = bytearray()
        while not line.endswith(b"\n") and (byte := self._piece(1)):
            line += byte
        return bytes(line)

    def _piece(self, size: int) -> bytes:
        piece = self._stream.read(min(size, PIECE_BYTES)) if size else b""
        if piece is None:
            raise BlockingIOError(errno.EAGAIN, "the stream is non-blocking, and has no data yet")
        return piece
