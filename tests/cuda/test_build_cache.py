"""The emulator's cache of libraries."""

import ctypes

import pytest

from spec_ref_cupy_emulated import toolchain

SOURCE = 'extern "C" int answer() { return 42; }'


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "cache_directory", lambda: tmp_path)


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda old: old[:2000], lambda old: old[:2000].ljust(len(old), b"\0")],
    ids=["emptied", "truncated", "zeroed"],
)
def test_a_damaged_library_is_built_again(tmp_path, damage):
    toolchain.build(SOURCE, [])
    for path in tmp_path.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    damaged = {path.read_bytes() for path in tmp_path.iterdir()}
    library = toolchain.build(SOURCE, [])
    assert library.read_bytes() not in damaged
    assert ctypes.CDLL(str(library)).answer() == 42


def test_a_sound_library_is_kept():
    first = toolchain.build(SOURCE, []).stat()
    second = toolchain.build(SOURCE, []).stat()
    assert (first.st_ino, first.st_mtime_ns) == (second.st_ino, second.st_mtime_ns)
