import importlib
import re

from spec_ref.limits import Limit
from tests.running import ROOT


def test_the_readme_lists_every_page():
    listed = set(re.findall(r"\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert listed == {path.name for path in (ROOT / "docs").glob("*.md")} - {"index.md"}


def test_the_page_of_limits_has_each_declared_one_and_no_other():
    declared = set()
    for path in (*ROOT.glob("spec_ref/**/*.py"), *ROOT.glob("conformance/**/*.py")):
        if "= Limit(" in path.read_text(encoding="utf-8"):
            module = importlib.import_module(".".join(path.relative_to(ROOT).with_suffix("").parts))
            declared |= {value for value in vars(module).values() if isinstance(value, Limit)}
    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8").replace("`", "")
    rows = re.findall(r"\| ([^|,]+)[^|]* \| ([\d,]+(?: \w+)?) \|$", page, re.MULTILINE)
    assert {(name.lower(), most) for name, most in rows} == {
        (limit.name.partition(",")[0].lower(), str(limit)) for limit in declared
    }


def test_the_worked_example_is_the_real_code():
    page = (ROOT / "docs" / "architecture.md").read_text(encoding="utf-8")
    example = page.partition("## Adding an operator")[2]
    paths = re.findall(r"`((?:spec_ref|conformance)/\S+\.py)`", example)
    source = "".join((ROOT / path).read_text(encoding="utf-8") for path in paths)
    blocks = re.findall(r"```python\n(.*?)```", example, re.DOTALL)
    assert len(blocks) == 4
    # The page leaves out some docstrings, and the indent of a table's entry.
    shown = {line.strip() for block in blocks for line in block.splitlines()}
    assert shown <= {line.strip() for line in source.splitlines()}
