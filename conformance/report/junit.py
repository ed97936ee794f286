"""JUnit XML, for CI systems: a suite for each profile, and a test for each case of the corpus."""

from __future__ import annotations

from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from conformance.numerics.checks import printable
from conformance.report.document import Report
from conformance.report.status_label import status_label


def _add(parent: Element, tag: str, text: str = "", /, **attributes: object) -> Element:
    shown = {name: printable(str(value)) for name, value in attributes.items()}
    element = ElementTree.SubElement(parent, tag, shown)
    element.text = printable(text) or None
    return element


def _add_case(suite: Element, case: dict[str, Any]) -> None:
    test, message = (
        _add(suite, "testcase", classname=case["class"], name=case["id"]),
        case["message"],
    )
    if case["status"] == "failed":
        _add(test, "failure", message, message=message.partition("\n")[0])
    elif case["status"] == "inherited":
        _add(test, "system-out", "inherited: passed by way of the reference's own code")
    elif case["status"] != "passed":
        reason = case["known_failure"]["reason"] if case["known_failure"] else message
        _add(test, "skipped", message=f"{status_label(case)}: {reason}".removesuffix(": "))


def render(report: Report) -> str:
    root = Element("testsuites", name=printable(f"oneflow.nn on {report['backend']['name']}"))
    for profile, verdict in report["verdicts"].items():
        suite = _add(root, "testsuite", name=profile)
        _add(_add(suite, "properties"), "property", name="verdict", value=verdict)
        for case in report["cases"]:
            if case["profile"] == profile:
                _add_case(suite, case)
    # These fail a run without failing a case, and a CI system that reads only this must see them.
    troubles = [
        f"every case of the known failure {p!r} passes" for p in report["stale_known_failures"]
    ]
    troubles += [
        f"{name} is required, but {key} is {word}"
        for name, unmet in report.get("required", {}).items()
        for key, word in unmet.items()
    ]
    troubles += [] if report["complete"] else ["the run is incomplete"]
    if troubles:
        suite = _add(root, "testsuite", name="run")
        for trouble in troubles:
            test = _add(suite, "testcase", classname="run", name=trouble)
            _add(test, "error", report.get("problem", ""), message=trouble)
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for element in (root, *root):
        element.attrib |= {name: str(len(list(element.iter(tag)))) for name, tag in tags.items()}
    del root.attrib["skipped"]  # Jenkins's schema allows it only on a suite.
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'
