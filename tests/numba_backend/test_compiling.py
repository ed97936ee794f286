"""Numba's cache of kernels, and its lock."""

import pytest

from tests.running import run_python

pytestmark = pytest.mark.numba


def successor(x):
    return x + 1


@pytest.mark.parametrize("kept", [0, 0.5])
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_file_is_rebuilt(tmp_path, monkeypatch, suffix, kept):
    from spec_ref_numba.compiling import kernel

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    kernel(successor)(1)
    (path,) = tmp_path.rglob(f"*.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    for hits in (0, 1):
        compiled = kernel(successor)
        assert (compiled(1), len(compiled.stats.cache_hits)) == (2, hits)


def test_a_child_forked_while_another_thread_compiles_can_compile():
    printed = run_python("""
import os, signal, threading, time
from numba.core.compiler_lock import global_compiler_lock
from spec_ref_numba.compiling import kernel

def compile_slowly():
    with global_compiler_lock:
        inside.set()
        time.sleep(0.1)

inside = threading.Event()
threading.Thread(target=compile_slowly).start()
inside.wait()
if os.fork() == 0:
    signal.alarm(30)
    print(kernel(lambda x: x + 1)(1), flush=True)
    os._exit(0)
os.wait()
""")
    assert printed == "2\n"


def test_long_compiling_is_explained_once_and_reading_the_cache_never(
    tmp_path, monkeypatch, caplog
):
    from spec_ref_numba import compiling

    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(compiling, "PATIENCE_SECONDS", 1e-6)
    for said in (1, 0):
        monkeypatch.setattr(compiling, "_notice", compiling._Notice())
        caplog.clear()
        assert [compiling.kernel(successor)(x) for x in (1, 1.5)] == [2, 2.5]
        assert caplog.text.count("Numba is compiling") == said
