"""Packages in C for the tests: new starters, and edits of them."""

import contextlib
import re
from pathlib import Path

import spec_ref
from conformance import cli
from spec_ref import c_sdk

STRICT = ("-std=c99", "-Wall", "-Wextra", "-pedantic", "-Wshadow", "-Werror", "-fPIC", "-shared")


def new_starter(folder, monkeypatch):
    """The folder of its C files."""
    monkeypatch.chdir(folder)
    with contextlib.redirect_stdout(None):
        assert cli.main(["new", "acme-c", "--c-sdk"]) == 0
    return folder / "acme-c" / "spec_ref_acme_c"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def delete_entries(package, pattern):
    """Those whose names match, as a vendor would in an editor."""
    function = rf"^ofc_status ofc_(?:{pattern})\((?:[^\n]*\}}|.*?^\}})\n"
    count = 0
    for path in Path(package).glob("*.c"):
        text, found = re.subn(function, "", path.read_text(), flags=re.MULTILINE | re.DOTALL)
        path.write_text(text)
        count += found
    return count


def load(package):
    """As a fresh process would, on the device "trial"."""
    c_sdk._loaded.cache_clear()
    spec_ref.register_device("trial", lambda: c_sdk.kernels(package))
    return c_sdk.backend("trial", "trial", package)
