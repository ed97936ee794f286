"""The record reader and its decoders."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from conformance.harness import part_files
from conformance.harness.part_files import KINDS, entry, feature, field, framed
from conformance.harness.runs import Run
from conformance.model.layer_spec import LayerSpec, Workloads
from conformance.model.spaces import Extent, Noise, Point, Sample, Space
from conformance.numerics.checks import holds
from conformance.operators.record_workload import Reading

FILLERS = ("blob_bytes", "floats", "features", "name_length")


class ReaderRun(Run):
    """Its option ``parts`` has a list for each part, with each record's integers.

    Each record also has so many ``blob_bytes``, ``floats`` and other ``features``, and the name
    of its blob has ``name_length`` more letters.
    """

    STEPS = ("read", "remake")

    def make(self) -> Any:
        blob_bytes, floats, features, name_length = (self.options.get(n, 0) for n in FILLERS)
        random, self._position = np.random.RandomState(0), 0
        self._name, self._blob = "raw" + "w" * name_length, b"!" + random.bytes(blob_bytes)
        self._floats = random.standard_normal(floats).astype("<f4")
        others = b"".join(entry(f"other-{n}", feature("int32", [n])) for n in range(features))
        if floats:
            others += entry("floats", field(KINDS["float"], field(1, self._floats.tobytes())))

        def record(values: np.ndarray) -> bytes:
            lists = others + entry("ints", feature("int64", values.tolist()))
            return framed(
                lists + entry(self._name, feature("bytes", [self._blob + values.tobytes()]))
            )

        parts = self.options["parts"]
        folder = part_files.write_parts(self.kit, *(b"".join(map(record, part)) for part in parts))
        return self.kit.make(folder, self.options["batch_size"], len(parts))

    def read(self, length: int, dtype: str) -> None:
        kit, size = self.kit, self.options["batch_size"]
        stored = [record for part in self.options["parts"] for record in part]
        due = [stored[(self._position + n) % len(stored)] for n in range(size)]
        batch, self._position = kit.run(self.module), self._position + size

        def expect(name: str, rows: np.ndarray, **options: Any) -> None:
            arguments = name, rows.shape[1:], getattr(kit.flow, rows.dtype.name)
            decoder = kit.construct(kit.nn.OFRecordRawDecoder, *arguments, **options)
            kit.expect(kit.run(decoder, batch), rows, rows.dtype.name, kit.record_device)

        rows = np.zeros((size, length), np.int64)
        for row, values in zip(rows, due, strict=True):
            row[: len(values)] = values[:length]
        expect("ints", rows.astype(dtype), truncate=True)
        if self._floats.size:
            expect("floats", np.tile(self._floats, (size, 1)))
        strings = kit.run(kit.construct(kit.nn.OFRecordBytesDecoder, self._name), batch).numpy()
        for n, (string, values) in enumerate(zip(strings, due, strict=True)):
            written = self._blob + values.tobytes()
            holds(bytes(string) == written, f"the {len(written)} bytes of record {n} of the batch")


def _sample(point: Point, noise: Noise) -> Sample:
    """One batch holds every record."""
    random, count, is_ragged = noise.random, point["integers"], point["ragged"]

    def record() -> np.ndarray:
        length = random.randint(2 * count) if is_ragged else count
        # Shifted, so that their varints have every length.
        return random.randint(-(2**63), 2**63, length, np.int64) >> random.randint(0, 64, length)

    parts = [[record() for _ in range(point["records"])] for _ in range(point["parts"])]
    parts[1:1] = [[]] * point["empty_parts"]
    options = {"parts": parts, "batch_size": max(point["batch"], sum(map(len, parts)))}
    options |= {name: point[name] for name in FILLERS}
    return Sample(options, {"do": "read", "length": count, "dtype": point["dtype"]})


def _elements_read(options: Mapping[str, Any], step: Mapping[str, Any]) -> int:
    records = [record.size for part in options["parts"] for record in part]
    each = max(records, default=0) + sum(abs(options.get(name, 0)) for name in FILLERS[1:])
    each += abs(options.get("blob_bytes", 0)) // 8
    return (abs(options["batch_size"]) + len(records)) * (each + abs(step.get("length", 0)) + 1)


READER = {
    "__init__": (
        "ofrecord_dir, batch_size=1, data_part_num=1, part_name_prefix='part-', "
        "part_name_suffix_length=-1, random_shuffle=False, shuffle_buffer_size=1024, "
        "shuffle_after_epoch=False, random_seed=-1, device=None, placement=None, "
        "sbp=None, name=None"
    ),
    "forward": "",
}
RAW_DECODER = {
    "__init__": (
        "blob_name, shape, dtype, dim1_varying_length=False, truncate=False, "
        "auto_zero_padding=False, name=None"
    ),
    "forward": "input",
}

LayerSpec(
    path="nn.OFRecordReader",
    profile="core",
    chapter="reader",
    signatures=READER,
    record_kernel="open_records",
    arguments=lambda kit: {
        "ofrecord_dir": part_files.write_parts(kit, part_files.numbered(range(7))),
        "batch_size": 2,
    },
    read=part_files.ids,
    run=ReaderRun,
    elements_made=_elements_read,
    space=Space(
        build=_sample,
        choices={
            "ragged": [False, True],
            "dtype": ["int64", "int32"],
            "empty_parts": [0],
            "batch": Extent(3, 2, 4096),
            "parts": Extent(2, 1, 256),
            "records": Extent(1, 2, 1024),
            "integers": Extent(3, 4, 4096),
            "floats": Extent(1, 4, 2**18),
            "blob_bytes": Extent(1, 4, 2**23),
            "features": Extent(1, 1, 1024),
            "name_length": Extent(1, 1, 1024),
        },
        nearby={"dtype": ["int8", "float64"], "empty_parts": [2]},
    ),
    workloads=Workloads(
        Reading,
        # The shape is the batches in a call, and the records in a batch.
        large={
            "110KB": {"shape": (16, 256), "stored": 1031, "blob_bytes": 110_000},
            "small": {"shape": (48, 256), "stored": 5003},
        },
        name="records",
    ),
)
LayerSpec(
    path="nn.OFRecordRawDecoder",
    signatures=RAW_DECODER,
    record_kernel="decode_raw",
    arguments=lambda kit: {"blob_name": "id", "shape": (), "dtype": kit.flow.int64},
)
LayerSpec(
    path="nn.OFRecordBytesDecoder",
    record_kernel="decode_bytes",
    signatures={"__init__": "blob_name, name=None", "forward": "input"},
    arguments={"blob_name": "encoded"},
    settings={"blob_name": "x"},
)
LayerSpec(
    path="nn.OfrecordReader", signatures=READER, record_kernel="open_records", is_module=False
)
LayerSpec(
    path="nn.OfrecordRawDecoder",
    signatures=RAW_DECODER,
    record_kernel="decode_raw",
    is_module=False,
)
