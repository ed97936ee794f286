"""A user's text file, however it was saved."""

import codecs
import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from conformance.files.text import read_text
from tests.running import run_suite

SAVED = {
    "utf-8": lambda text: text.encode(),
    "utf-8-bom": lambda text: text.encode("utf-8-sig"),
    "utf-16-le": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "cp1252": lambda text: text.encode("cp1252"),
}


def read_back(folder, content):
    (folder / "file").write_bytes(content)
    return read_text(folder / "file")


@pytest.mark.parametrize("encoding", SAVED)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"], ids=["lf", "crlf", "cr"])
def test_every_character_and_line_is_kept(tmp_path, encoding, newline):
    texts = [
        "",
        "a",
        "é",
        "\n",
        "±½°€\n",
        "# coding: cp1252\n\ndéfaut “Größe”\n",
        "x\n" * 9000 + "é",
    ]
    for text in texts:
        assert read_back(tmp_path, SAVED[encoding](text.replace("\n", newline))) == text


@settings(deadline=None, derandomize=True, database=None)
@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\ufeff")))
@example("≤±→✓ §§§ ¤¤")
@example("\x1b[31mé\x1b[0m\x00")
@example("数値が違う")
def test_valid_utf_8_is_never_read_as_anything_else(tmp_path_factory, text):
    assert read_back(tmp_path_factory.getbasetemp(), text.encode()) == text


@pytest.mark.parametrize("encoding", SAVED)
def test_a_large_file_is_read_to_its_end(tmp_path, encoding):
    # charset-normalizer decodes lazily from 10 MB.
    text = "x" * (5_100_000 if "16" in encoding else 10_100_000) + "é"
    is_whole = read_back(tmp_path, SAVED[encoding](text)) == text
    assert is_whole


def test_binary_content_is_refused(tmp_path):
    with pytest.raises(ValueError, match="file is not text in UTF-8, UTF-16 or Windows-1252"):
        read_back(tmp_path, random.Random(0).randbytes(4096))


def test_a_run_without_a_users_file_does_not_import_the_library(tmp_path):
    (tmp_path / "charset_normalizer.py").write_text("raise ImportError('absent')")
    run = run_suite("-k", "norm.values", env={"PYTHONPATH": str(tmp_path)})
    assert run.status == 0 and run.counts["passed"], run.output
