import re

import pytest

from tests import pages
from tests.running import ROOT


@pytest.mark.parametrize("name", ["errata", "faults"])
def test_a_generated_page_is_current(name):
    pages.check(name)


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {path.name for path in (ROOT / "docs").glob("*.md")} - {"index.md"}
