"""Timing the reader. A call reads and decodes many batches, so reading ahead gains little."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.harness.part_files import entry, feature, framed, write_parts
from conformance.numerics.checks import holds
from conformance.timing.workload import Inputs, Outputs, Workload

FLOATS, INTEGERS = 13, 26


class Reading(Workload):
    def __init__(self, kit: Kit, shape: tuple[int, ...], stored: int, blob_bytes: int = 0) -> None:
        super().__init__(kit, shape)
        self._stored, self._positions = stored, dict[Kit, int]()
        if blob_bytes:
            self._blobs = [self.noise((blob_bytes,), np.uint8) for _ in range(stored)]
            rest = [entry("blob", feature("bytes", [blob.tobytes()])) for blob in self._blobs]
            self._fields = {}
        else:
            dense = self.noise((stored, FLOATS))
            sparse = self.random.randint(0, 10**6, (stored, INTEGERS), np.int32)
            self._fields = {"dense": dense, "sparse": sparse}
            rest = [
                entry("dense", feature("float", d)) + entry("sparse", feature("int32", s))
                for d, s in zip(dense.tolist(), sparse.tolist(), strict=True)
            ]
        records = [framed(entry("label", feature("int32", [n])) + r) for n, r in enumerate(rest)]
        self._folder = write_parts(kit, b"".join(records[:600]), b"".join(records[600:]))

    @classmethod
    def compulsory_bytes(cls, shape: tuple[int, ...], itemsize: int, **options: Any) -> int:
        values = options.get("blob_bytes") or 4 * (FLOATS + INTEGERS)
        return 2 * shape[0] * shape[1] * (values + 4)

    def fresh_inputs(self) -> Inputs:
        """None: the number stored is a prime, so each call starts at another record."""
        return ()

    def prepare(self, kit: Kit) -> Callable[..., Outputs]:
        nn, flow, (batches, size) = kit.nn, kit.flow, self.shape
        reader = kit.make(self._folder, batch_size=size, data_part_num=2)
        decoders = [nn.OFRecordRawDecoder("label", (), flow.int32)] + [
            nn.OFRecordRawDecoder(name, values.shape[1:], getattr(flow, values.dtype.name))
            for name, values in self._fields.items()
        ]
        if not self._fields:
            decoders.append(nn.OFRecordBytesDecoder("blob"))
        self._positions[kit] = 0

        def read() -> Outputs:
            labels = []
            for _ in range(batches):
                batch = reader()
                label, *last = (decoder(batch) for decoder in decoders)
                labels.append(label)
            self._positions[kit] += batches * size
            # In lists, since a buffer has no corner to read.
            return labels, last

        return read

    def check(self, kit: Kit, inputs: Inputs, outputs: Outputs) -> None:
        (labels, last), (batches, size) = outputs, self.shape
        numbers = (self._positions[kit] - np.arange(batches * size, 0, -1)) % self._stored
        for label, due in zip(labels, numbers.reshape(self.shape), strict=True):
            kit.expect(label, due, "int32", kit.record_device)
        for output, values in zip(last, self._fields.values(), strict=False):
            kit.expect(output, values[numbers[-size:]], values.dtype.name, kit.record_device)
        if not self._fields:
            for blob, number in zip(last[0].numpy(), numbers[-size:], strict=True):
                holds(np.array_equal(blob, self._blobs[number]), f"the bytes of record {number}")
