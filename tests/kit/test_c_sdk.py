"""The C interface: its starter, its binding and its build. tests/exhaustive runs every case."""

import gc
import json
import os
import re
import shutil
import subprocess

import pytest

import spec_ref as flow
from conformance import corpus
from conformance.harness.execution import run_case
from conformance.model.outcome import Status
from spec_ref import BackendUnavailable, UnsupportedOperator, c_sdk
from spec_ref.backend import KERNELS
from spec_ref.c_sdk import header, results
from spec_ref.kernels.host import OracleKernels
from spec_ref.kernels.operators import OPERATORS
from tests.kit.c_packages import STRICT, delete_entries, edit, load, new_starter
from tests.running import ROOT, with_kernels

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")

OF_EACH_KERNEL = ("*.worked*", "*-worked*float32", "*.sweep-options-affine*float32")
OF_EACH_KERNEL += ("Dropout.forward-dropout.*-float32",)
RELU = "ofc_status ofc_relu(const ofc_tensor *x, const ofc_tensor *y) {{ {} }}\n"
STORES = RELU.format("*(float *)y->memory = VALUE; return OFC_OK;")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def write(tmp_path):
    """Makes a package of one C file."""
    package = tmp_path / "with space" / "spec_ref_trial"
    package.mkdir(parents=True)
    (package / "ofc.h").write_text(header.text())

    def written(code, settings=""):
        (package / "all.c").write_text(f'#include <stdlib.h>\n#include "ofc.h"\n{code}\n')
        usual = 'sources = ["*.c"]\nflags = ["-fPIC", "-shared"]\n'
        (package / "build.toml").write_text(usual + settings)
        return package

    return written


def relu(dtype=flow.float32):
    return flow.nn.ReLU()(flow.tensor([-1.0], dtype=dtype, device="trial")).item()


def statuses(backend, scratch, *patterns):
    cases = [case for case in corpus.all_cases().values() if any(map(case.matches, patterns))]
    # A view, or a call that needs no kernel, is inherited.
    return {run_case(backend, case, scratch).status for case in cases} - {Status.INHERITED}


def test_the_starter_builds_without_warnings_and_passes(tmp_path, monkeypatch):
    package = new_starter(tmp_path, monkeypatch)
    (package / "build.toml").write_text(
        f'sources = ["*.c"]\nflags = {list(STRICT)}\nlink = ["-lm"]'
    )
    backend = load(package)
    assert set(KERNELS) <= vars(c_sdk.kernels(package)).keys()
    assert statuses(backend, tmp_path, *OF_EACH_KERNEL, "layer.on-device") == {Status.PASSED}


def test_a_starter_without_memory_entries_or_gradients_still_infers(tmp_path, monkeypatch):
    package = new_starter(tmp_path, monkeypatch)
    edit(package / "build.toml", '"-O3", ', "")
    assert delete_entries(package, r"allocate|free|copy_\w+|synchronize|describe") == 7
    assert delete_entries(package, r"\w+_backward") == sum("backward" in k for k in KERNELS)
    backend = load(package)
    assert statuses(backend, tmp_path, "*-norm.values-worked*") == {Status.PASSED}
    assert statuses(backend, tmp_path, "*-relu.worked-backward*") == {Status.UNSUPPORTED}


def test_each_results_shape_is_known_before_its_kernel_runs(tmp_path):
    """It covers an operator that the starter has no C for."""
    seen, kernels = set(), OracleKernels()

    def checked(operator, kernel, formula):
        def method(*arguments):
            given = dict(zip(kernel.parameters, arguments, strict=True))
            due, found = results.described(operator, kernel, given), formula(*arguments)
            arrays = found[0] if operator.saves and kernel is operator.forward else found
            for each, array in zip(due, arrays if len(due) > 1 else [arrays], strict=True):
                assert each is None or each == (array.shape, array.dtype)
            seen.add(kernel.name)
            return found

        return method

    for operator in OPERATORS.values():
        for kernel in operator.kernels:
            setattr(kernels, kernel.name, checked(operator, kernel, getattr(kernels, kernel.name)))
    backend = with_kernels(lambda: kernels)
    assert statuses(backend, tmp_path, *OF_EACH_KERNEL) == {Status.PASSED}
    assert seen == set(KERNELS)


def declarations(text):
    code = re.sub(r"/\*.*?\*/", "", text, flags=re.DOTALL)
    found = re.findall(
        r"^(?:#define .*|typedef struct (?s:.*?)^\}.*|\w[^;{]*;)", code, re.MULTILINE
    )
    return [" ".join(declaration.split()) for declaration in found]


def test_version_1_of_the_interface_only_grows():
    released = (ROOT / "tests" / "kit" / "stored" / "ofc-version-1.txt").read_text().splitlines()
    assert set(released) - set(declarations(header.text())) == set()


def test_what_the_library_declares_reaches_the_backend(write):
    code = """
    ofc_status ofc_describe(ofc_description *d) {
        *d = (ofc_description){"Card", {{"driver", "1.2"}, {"firmware", "3"}}, 256, 2, true, true};
        return OFC_OK;
    }
    int32_t ofc_features(const char *kernel) { return OFC_BFLOAT16 | OFC_CHANNELS_LAST; }
    """
    package = write(code + RELU.format("return (x->offset + (size_t)x->memory) % 256;"))
    backend, kernels = load(package), c_sdk.kernels(package)
    assert (backend.device_name, backend.emulated, backend.isolate) == ("Card", True, False)
    assert backend.versions.items() > {"driver": "1.2", "firmware": "3"}.items()
    assert backend.dtypes == {"relu": ["float32", "bfloat16"]}
    assert kernels.channels_last == ("relu",)
    assert flow.nn.ReLU()(flow.ones(9, device="trial:1")[1:]).device.index == 1
    with pytest.raises(UnsupportedOperator, match="does not give relu float64"):
        relu(flow.float64)
    with pytest.raises(UnsupportedOperator, match="has no ofc_activation"):
        flow.nn.Hardswish()(flow.ones(1, device="trial"))


@pytest.mark.parametrize(
    ("status", "error", "says"),
    [
        ("OFC_UNSUPPORTED", UnsupportedOperator, "ofc_relu returned OFC_UNSUPPORTED"),
        ("OFC_OUT_OF_MEMORY", MemoryError, "ofc_relu returned OFC_OUT_OF_MEMORY"),
        ("-5", RuntimeError, "ofc_relu failed with status -5: the queue is full$"),
        ("1", RuntimeError, "ofc_relu failed with status 1$"),
    ],
)
def test_a_status_becomes_an_error(write, status, error, says):
    message = (
        'const char *ofc_error_message(ofc_status s) { return s < 0 ? "the queue is full" : 0; }'
    )
    load(write(RELU.format(f"return {status};") + message))
    with pytest.raises(error, match=says) as raised:
        relu()
    assert raised.type is error


def test_handles_are_opaque_and_each_is_freed_once(write):
    """They count from 0, and synchronize returns how many are left."""
    code = """
    #include <string.h>
    static char blocks[99][99];
    static size_t made, live;
    ofc_status ofc_allocate(int32_t d, size_t n, void **m) { *m = (void *)made++; return !++live; }
    ofc_status ofc_free(void *m) { return !live--; }
    ofc_status ofc_synchronize(void) { return live; }
    ofc_status ofc_copy_to_device(void *m, size_t at, const void *host, size_t n) {
        return !memcpy(blocks[(size_t)m] + at, host, n);
    }
    ofc_status ofc_copy_to_host(void *host, void *m, size_t at, size_t n) {
        return !memcpy(host, blocks[(size_t)m] + at, n);
    }
    ofc_status ofc_instance_norm_forward(
        const ofc_tensor *x, const ofc_tensor *w, const ofc_tensor *b, double eps,
        const ofc_running_statistics *r, const ofc_tensor *y, ofc_saved *saved) {
        return ofc_allocate(0, 8, &saved->memory);
    }
    """
    backend = load(write(code))
    x = flow.tensor([[[1.0, 2.0, 3.0]]], device="trial")
    assert x[..., 1:].clone().tolist() == [[[2.0, 3.0]]]
    y = flow.nn.InstanceNorm1d(1)(x.requires_grad_())
    with pytest.raises(RuntimeError, match="ofc_synchronize failed with status 3"):
        backend.synchronize()
    del x, y
    gc.collect()
    backend.synchronize()


@pytest.mark.parametrize(
    ("code", "settings", "says"),
    [
        ("int broken(", "", r"does not build(?s:.*)all\.c:\d+"),
        ("int absent(void); int f(void) { return absent(); }", "", "cannot be loaded.*absent"),
        ("ofc_status ofc_free(void *m) { return 0; }", "", "also needs ofc_allocate and ofc_copy"),
        ("ofc_status ofc_describe(ofc_description *d) { return 7; }", "", "failed with status 7"),
        ("ofc_status ofc_describe(ofc_description *d) { return d->alignment = 0; }", "", "of two"),
        ("", 'compiler = "no-such-cc"', "cannot run the compiler no-such-cc"),
        ("", 'link = "-lm"', "link must be a list of strings"),
        ("", 'libs = ["m"]', "libs is not one of compiler, sources"),
        ("", 'link = ["-L${NO_SUCH_SDK}"]', "NO_SUCH_SDK, which is not set"),
        ("", "link = [", r"cannot use .*build\.toml"),
        ("", 'library = "absent.so"', r"absent\.so, which is not a file"),
    ],
)
def test_a_library_that_cannot_start_says_why(write, code, settings, says):
    with pytest.raises(BackendUnavailable, match=says):
        load(write(code, settings))


def test_another_version_of_the_interface_is_refused(write):
    package = write("")
    edit(package / "ofc.h", "OFC_ABI_VERSION 1", "OFC_ABI_VERSION 9")
    with pytest.raises(BackendUnavailable, match="has version 9 of the C interface"):
        load(package)


def test_an_edit_takes_effect_whatever_its_date(write, tmp_path, monkeypatch):
    """Here in the SDK's header and archive, outside the package."""
    monkeypatch.setenv("SDK", str(tmp_path))
    code = f'#include "{tmp_path}/sdk.h"\nint tens(void);\n#define VALUE tens() + UNITS\n{STORES}'
    package = write(code, 'link = ["-L${SDK}", "-lsdk"]')
    for tens, units in ((10, 1), (10, 2), (20, 2)):
        (tmp_path / "sdk.h").write_text(f"#define UNITS {units}")
        (tmp_path / "sdk.c").write_text(f"int tens(void) {{ return {tens}; }}")
        archive = "cc -fPIC -c sdk.c && ar rc libsdk.a sdk.o && touch -t 200001010000 *.h *.a"
        subprocess.run(archive, shell=True, cwd=tmp_path, check=True)
        load(package)
        assert relu() == tens + units
    (built,) = (tmp_path / "cache").rglob("*.so")
    before = built.stat()
    load(package)
    assert os.path.samestat(built.stat(), before)


def test_a_prebuilt_library_is_used_until_a_source_is_newer(write):
    package = write(STORES, 'library = "mine.so"')
    command = [
        "cc",
        "-fPIC",
        "-shared",
        "-fvisibility=hidden",
        "-DVALUE=5",
        "all.c",
        "-o",
        "mine.so",
    ]
    subprocess.run(command, cwd=package, check=True)
    load(package)
    assert relu() == 5
    os.utime(package / "mine.so", (0, 0))
    with pytest.raises(BackendUnavailable, match=r"all\.c is newer than"):
        load(package)


def test_an_installed_copy_is_refused_once_its_original_changes(write, tmp_path):
    original, site = write(""), tmp_path / "site"
    installed = shutil.copytree(original, site / original.name)
    (record := site / "spec_ref_trial-0.1.0.dist-info").mkdir()
    origin = {"dir_info": {}, "url": original.parent.as_uri()}
    (record / "direct_url.json").write_text(json.dumps(origin))
    (original / ".all.c.swp").touch()
    load(installed)
    write("int more;")
    with pytest.raises(BackendUnavailable, match=r"all\.c has changed since it was installed"):
        load(installed)
