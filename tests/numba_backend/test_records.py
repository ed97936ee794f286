"""The compiled scanner against the reference's parser. SPEC_REF_FUZZ_RUNS makes the run longer."""

import copy
import os
import pickle
import random

import pytest

import spec_ref as flow
from conformance.harness.part_files import KINDS, field, framed, numbered, packed, unpacked, varint
from tests.running import run_python

pytestmark = pytest.mark.numba

RUNS = int(os.getenv("SPEC_REF_FUZZ_RUNS", "3000"))
DTYPES = [flow.float32, flow.float64, flow.int8, flow.uint8, flow.int32, flow.int64]


class Messages(random.Random):
    """Legal but odd encodings, with damage to some of them."""

    def several(self, make):
        pieces = [make() for _ in range(self.choice([0, 1, 1, 1, 1, 2, 3]))]
        pieces += [self.unknown() for _ in range(self.random() < 0.15)]
        self.shuffle(pieces)
        return b"".join(pieces)

    def unknown(self):
        number, wire = self.choice([1, 2, 3, 6, 300, 2**29 - 1]), self.choice([0, 1, 3, 5])
        if wire == 3:
            depth = self.choice([1, 1, 2, self.randint(95, 102)])
            inner = self.several(self.values)
            return field(number, b"", 3) * depth + inner + field(number, b"", 4) * depth
        content = (
            varint(self.getrandbits(64)) if wire == 0 else self.randbytes(8 if wire == 1 else 4)
        )
        return field(number, content, wire)

    def wrapped(self, number, content):
        """With a tag and a length that may be longer than they need be."""

        def stretched(value):
            extra = self.randint(1, 9) if self.random() < 0.01 else 0
            short = varint(value)
            return (
                short[:-1] + bytes([short[-1] | 0x80, *[0x80] * (extra - 1), 0]) if extra else short
            )

        return stretched(number << 3 | 2) + stretched(len(content)) + content

    def values(self, kind="int64"):
        def one():
            if kind == "bytes":
                return self.randbytes(self.randint(0, 3))
            if kind in ("float", "double"):
                return self.choice([self.uniform(-300, 300), 1e15, -0.0])
            return self.getrandbits(self.choice([3, 14, 33, 64]))

        encode = unpacked if kind == "bytes" or self.random() < 0.3 else packed
        return encode(kind, [one() for _ in range(self.choice([0, 1, 1, 2, 2, 3]))])

    def feature(self):
        kind = self.choice(list(KINDS))
        return self.wrapped(KINDS[kind], self.several(lambda: self.values(kind)))

    def entry(self):
        key = self.several(lambda: self.wrapped(1, self.choice([b"x", b"x", b"x", b"xy", b"\xff"])))
        value = self.several(lambda: self.wrapped(2, self.several(self.feature)))
        return self.wrapped(1, self.choice([key + value, value + key]))

    def part(self):
        payload = self.damaged(self.entry() + self.several(self.entry), 0.35)
        return self.damaged(framed(payload), 0.03)

    def damaged(self, content, chance):
        if self.random() >= chance:
            return content
        at = self.randrange(len(content))
        new = self.choice([b"", b"\x00", b"\xff", bytes([content[at] ^ 1 << self.randrange(8)])])
        return content[:at] + new + self.choice([content[at + 1 :], content[at:], b""])


def seen(folder, device, decoders):
    def attempt(call):
        try:
            return call()
        except ValueError as error:
            return str(error)

    batch = attempt(flow.nn.OFRecordReader(folder, device=device))
    if isinstance(batch, str):
        return [batch]
    return [attempt(lambda d=d: [row.tobytes() for row in d(batch).numpy()]) for d in decoders]


def test_the_scanner_agrees_with_the_reference(tmp_path):
    outcomes = set()
    for seed in range(RUNS):
        messages = Messages(seed)
        content = messages.part()
        (tmp_path / "part-0").write_bytes(content)
        raw = flow.nn.OFRecordRawDecoder("x", (2,), messages.choice(DTYPES), truncate=seed % 4 > 0)
        decoders = raw, flow.nn.OFRecordBytesDecoder("x")
        due = seen(tmp_path, "cpu", decoders)
        assert seen(tmp_path, "numba", decoders) == due, f"seed {seed}: {content.hex()}"
        outcomes.add(tuple(type(result) for result in due))
    assert {(str,), (str, str), (list, str), (list, list)} <= outcomes


@pytest.mark.parametrize("device", ["cpu", "numba"])
def test_a_field_numbered_0_is_damage_even_inside_a_group(tmp_path, device):
    group = field(9, b"", 3) + field(0, b"\x01", 0) + field(9, b"", 4)
    (tmp_path / "part-0").write_bytes(framed(group))
    with pytest.raises(ValueError, match="not an OFRecord message"):
        flow.nn.OFRecordReader(tmp_path, device=device)()


def ids(batch):
    return flow.nn.OFRecordRawDecoder("id", (), flow.int64)(batch).tolist()


@pytest.mark.parametrize("buffer", [1, 2, 9, 100])
@pytest.mark.parametrize("batch_size", [1, 4, 50])
def test_the_order_is_that_of_the_reference(tmp_path, batch_size, buffer):
    for part, count in enumerate([5, 0, 1, 11]):
        (tmp_path / f"part-{part}").write_bytes(numbered(range(20 * part, 20 * part + count)))
    settings = tmp_path, batch_size, 4, "part-", -1, True, buffer, True, 5
    ours, reference = (flow.nn.OFRecordReader(*settings, device) for device in ("numba", "cpu"))
    for _ in range(12):
        assert ids(ours()) == ids(reference())
        ours = pickle.loads(pickle.dumps(ours))


@pytest.mark.parametrize("shuffle", [False, True])
def test_damage_loses_no_record(tmp_path, shuffle):
    (tmp_path / "part-0").write_bytes(numbered(range(6))[:-1])
    reader = flow.nn.OFRecordReader(
        tmp_path, 3, random_shuffle=shuffle, shuffle_buffer_size=4, device="numba"
    )
    first = ids(reader())
    for _ in range(2):
        with pytest.raises(ValueError, match=f"byte offset {len(numbered(range(5)))}"):
            reader()
    (tmp_path / "part-0").write_bytes(numbered(range(400)))
    read = first + [id for _ in range(100) for id in ids(reader())]
    assert len(set(read)) == len(read) and set(range(100)) <= set(read)


def test_a_batch_outlives_its_file_and_can_be_copied(tmp_path):
    (tmp_path / "part-0").write_bytes(numbered(range(4)))
    batch = flow.nn.OFRecordReader(tmp_path, 4, device="numba")()
    (tmp_path / "part-0").write_bytes(b"")
    for same in (batch, batch.clone(), batch.cpu(), copy.deepcopy(batch), batch.cpu().to("numba")):
        assert ids(same.reshape(2, 2).permute(1, 0).reshape(4)[1:]) == [2, 1, 3]


def test_memory_and_open_files_do_not_grow_with_the_data(tmp_path):
    with flow.OFRecordWriter(tmp_path / "part-0") as writer:
        for _ in range(1500):
            writer.write({"blob": bytes(100_000)})
    printed = run_python(f"""
import os, spec_ref as flow
reader = flow.nn.OFRecordReader({str(tmp_path)!r}, 16, device="numba")
for batches in (5, 200):
    for _ in range(batches):
        flow.nn.OFRecordBytesDecoder("blob")(reader())
    status = open("/proc/self/status").read()
    print(status.split("VmHWM:")[1].split()[0], len(os.listdir("/proc/self/fd")))
""")
    kilobytes, files, later_kilobytes, later_files = map(int, printed.split())
    assert later_kilobytes - kilobytes < 30_000
    assert later_files == files


def test_a_decoded_string_can_be_changed_without_changing_its_batch(tmp_path):
    with flow.OFRecordWriter(tmp_path / "part-0") as writer:
        writer.write({"blob": b"abc"})
    batch = flow.nn.OFRecordReader(tmp_path, device="numba")()
    flow.nn.OFRecordBytesDecoder("blob")(batch).numpy()[0][:] = 0
    assert flow.nn.OFRecordBytesDecoder("blob")(batch).numpy()[0].tobytes() == b"abc"
