import re

import pytest

from conformance.cli import main
from conformance.model.pages import PAGES

UNKNOWN = """
.. autoclass:: oneflow.nn.Levitation

  .. autosummary::
    :nosignatures:

    Levitation.forward
    Levitation.zero_grad

  Some words after the list.
"""
INDEX = ".. autosummary::\n   :toctree: generated\n\n   nn.Upsample\n   nn.Levitation\n   save\n"


def coverage(tmp_path, capsys, content):
    (tmp_path / "page.rst").write_bytes(content)
    status = main(["coverage", str(tmp_path / "page.rst")])
    return status, "".join(capsys.readouterr())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_page_reads_the_same_however_it_was_saved(tmp_path, capsys, encoding):
    text = (PAGES / "oneflow.nn.InstanceNorm2d.rst").read_text() + "\n      ~InstanceNorm2d.fly\n"
    plain = coverage(tmp_path, capsys, text.encode())
    resaved = text.replace("   ", "\t").replace("\n", "\r\n").encode(encoding)
    assert coverage(tmp_path, capsys, resaved) == plain
    assert plain[1].split()[-3:] == ["fly", "no", "clause"]
    assert "norm.values" in plain[1]


def test_without_a_page_it_shows_the_index(capsys):
    assert main(["coverage"]) == 0
    shown = capsys.readouterr().out
    assert "135 of 135" in shown and "no clause" not in shown
    assert re.search(r"pack_sequence +\d+ clauses? in packing", shown)


@pytest.mark.parametrize(
    ("text", "status", "says"),
    [
        (UNKNOWN, 0, "Levitation: 0 of 2 members have clauses"),
        (".. autofunction:: oneflow.nn.functional.interpolate", 0, "interpolate.recompute"),
        (INDEX, 0, "2 of 3 members"),
        ("A title\n=======\n", 4, "is not an autosummary page"),
    ],
)
def test_other_pages(tmp_path, capsys, text, status, says):
    found, output = coverage(tmp_path, capsys, text.encode())
    assert found == status and says in output
