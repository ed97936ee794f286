"""Sphinx's settings: ``tox run -e docs``."""

import sys
from pathlib import Path

DOCS = Path(__file__).parent
sys.path[:0] = [str(DOCS), str(DOCS.parent)]

project = "oneflow-nn-spec"
extensions = [
    "myst_parser",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "generators",
]
html_theme, html_title, html_show_copyright = "furo", project, False
html_static_path, html_css_files = ["static"], ["site.css"]
html_math_renderer = "mathml"
default_role = "code"
myst_enable_extensions = ["attrs_inline", "dollarmath"]
myst_heading_anchors = 3
autosummary_generate = False
autodoc_typehints = "none"
add_module_names = toc_object_entries = False
