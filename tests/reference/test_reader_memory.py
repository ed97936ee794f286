"""The reader's memory does not follow the size of its parts, nor what they claim."""

import struct

import pytest

from conformance.harness.part_files import DELIMITED, framed, numbered, varint
from tests.running import run_python

DEVICES = ["cpu", pytest.param("numba", marks=pytest.mark.numba)]
RECORD_BYTES, BATCH = 100_000, 20
PEAK = "int(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1]) * 1024"


def write_sparse_part(path, records):
    """Each record is one string of zeros. They are holes in the file, and take no disk."""
    head = b""
    for number, before in [(1, b""), (1, b""), (2, b"\n\x01x"), (1, b"")]:
        head = before + varint(number << 3 | DELIMITED) + varint(len(head) + RECORD_BYTES) + head
    with path.open("wb") as file:
        for _ in range(records):
            file.write(struct.pack("<q", len(head) + RECORD_BYTES) + head)
            file.seek(RECORD_BYTES, 1)
        file.truncate()


def peak_bytes(folder, megabytes, device):
    records = megabytes * 10**6 // RECORD_BYTES
    folder.mkdir()
    for part in range(2):
        write_sparse_part(folder / f"part-{part}", records // 2)
    said = run_python(f"""
import re, spec_ref as flow
reader = flow.nn.OFRecordReader(
    {str(folder)!r}, {BATCH}, 2, random_shuffle=True, shuffle_buffer_size=64, device={device!r}
)
decoder = flow.nn.OFRecordBytesDecoder("x")
print(sum(row.size for _ in range({records // BATCH}) for row in decoder(reader()).numpy()), {PEAK})
""")
    read, peak = map(int, said.split())
    assert read == megabytes * 10**6
    return peak


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.slow
def test_2_gb_of_parts_take_no_more_memory_than_200_mb(tmp_path, device):
    peak_bytes(tmp_path / "compiles-the-kernels", 4, device)
    small, large = (peak_bytes(tmp_path / str(size), size, device) for size in (200, 2000))
    print(f"{device}: {small / 1e6:.1f} MB for 200 MB, {large / 1e6:.1f} MB for 2 GB")
    # Two runs of one program differ by this much.
    assert large <= small + 4e6


@pytest.mark.parametrize("device", DEVICES)
def test_a_length_of_2_to_the_50_is_refused_under_a_memory_cap(tmp_path, device):
    (tmp_path / "part-0").write_bytes(numbered([1]) + struct.pack("<q", 2**50) + framed(b"rest"))
    said = run_python(f"""
import resource, spec_ref as flow
reader = flow.nn.OFRecordReader({str(tmp_path)!r}, device={device!r})
reader()
in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + 2**26,) * 2)
try:
    reader()
except ValueError as error:
    print(error)
""")
    assert "part-0" in said and str(2**50) in said
