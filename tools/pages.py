"""Writes the pages of docs/ that follow from data: ``python -m tools.pages [--check] NAME ...``."""

import json
import sys
from collections import Counter, defaultdict

from spec_ref import errata
from tests.running import ROOT
from tests.strength.faults import all_faults
from tools import results
from tools.results import REPORTS


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    cells = ([str(cell).replace("|", r"\|") for cell in line] for line in lines)
    return "\n".join(f"| {' | '.join(line)} |" for line in cells)


def code(names):
    return ", ".join(f"`{name}`" for name in names)


def errata_page():
    yield "# Errata"
    yield (
        "Where OneFlow departs from its own documentation or breaks, and what the spec requires. "
        "What is said of 0.9.0 on a CPU was observed. What is said of 1.0.0 and CUDA comes from "
        "their source, and has not been run. The data is `spec_ref/errata.toml`."
    )
    by_reason = defaultdict(list)
    for e in errata.load():
        by_reason[e.why].append([e.id, f"`{e.input}`", e.upstream, e.required, code(e.cases)])
    for reason, rows in by_reason.items():
        yield f"## {reason.removesuffix('.')}"
        yield table(["Id", "Input", "OneFlow", "Required", "Pinned by"], rows)


def faults_page():
    faults = sorted(all_faults(), key=lambda fault: (fault.clause, fault.name))
    yield "# Faults that the suite catches"
    yield (
        f"`tests/strength/faults` has {len(faults)} backends with one fault each. The project's "
        "tests require that each fails the clause that is about its fault."
    )
    rows = ([f"`{fault.clause}`", fault.name, fault.description] for fault in faults)
    yield table(["Clause", "Backend", "Fault"], rows)


def _testimony(backend):
    """For each clause: "all" of the cases that the backend ran passed, "some", or "none"."""
    runs = [REPORTS / name / "report.json" for name in (backend, f"{backend}-ranks")]
    report, *on_ranks = (json.loads(run.read_text("utf-8")) for run in runs if run.exists())
    results = {case["id"]: case for case in report["cases"] if case["kind"] != "performance"}
    for run in on_ranks:
        results |= {case["id"]: case for case in run["cases"] if case["kind"] == "distributed"}
    cases = results.values()
    assert all(case["status"] != "not run" for case in cases), f"{backend}'s run was filtered"
    seen = defaultdict(set)
    for case in cases:
        seen[case["clause"]] |= {case["status"]} - {"unsupported"}
    words = {
        c: "none" if "passed" not in s else "some" if len(s) > 1 else "all" for c, s in seen.items()
    }
    return report["backend"]["device_name"].partition("+")[0], words


def witnesses_page():
    (oneflow, by_oneflow), (torch, by_torch) = _testimony("oneflow"), _testimony("torch")
    groups = defaultdict(list)
    for clause in sorted(by_oneflow):
        pair = by_oneflow[clause], by_torch[clause]
        if "all" in pair:
            who = {(True, True): "Both", (True, False): f"{oneflow} alone"}
            groups[who.get((pair[0] == "all", pair[1] == "all"), f"{torch} alone")].append(clause)
        else:
            groups["Neither in full" if "some" in pair else "Neither"].append(clause)
    order = ["Both", f"{oneflow} alone", f"{torch} alone", "Neither in full", "Neither"]
    totals = [Counter(words.values())["all"] for words in (by_oneflow, by_torch)]
    yield "# Witnesses"
    yield (
        "A framework witnesses a clause if it passes every case of it that it can run, on a CPU. "
        f"Of the {len(by_oneflow)} clauses outside the performance profile, {oneflow} witnesses "
        f"{totals[0]} and {torch} witnesses {totals[1]}. `tox run -e oneflow,torch` makes the "
        "reports that this page is counted from."
    )
    yield table(["Witness", "Clauses"], ([name, len(groups[name])] for name in order))
    yield (
        "Under *Neither in full*, a framework passes some cases and is known to fail others. "
        "The clauses under *Neither* pin an [erratum](errata.md), or members that only OneFlow "
        "1.0.0 has, so they rest on its documentation and source."
    )
    for name in order:
        yield f"## {name}"
        yield code(groups[name])


def results_page():
    yield "# Results of the shipped backends"
    yield (
        "These are counts of cases, on a CPU, and the distributed ones on 2 ranks. CI holds each "
        "row to a run. `cupy` has not run on a GPU, so it has no row. The frameworks are those of "
        "[witnesses](witnesses.md), and the Numba backend's speed has [its own page](cpu-speed.md)."
    )
    rows = (row for name in results.RUNS for row in results.rows(results.saved(name)))
    yield table(results.HEADER, rows)


PAGES = {
    "errata": errata_page,
    "faults": faults_page,
    "results": results_page,
    "witnesses": witnesses_page,
}


def path_of(name):
    return ROOT / "docs" / f"{name}.md"


def text_of(name):
    return (
        "\n\n".join([f"<!-- Written by: python -m tools.pages {name} -->", *PAGES[name]()]) + "\n"
    )


def check(name):
    current = path_of(name).read_text(encoding="utf-8") == text_of(name)
    assert current, f"docs/{name}.md is out of date; run: python -m tools.pages {name}"


if __name__ == "__main__":
    for page in (argument for argument in sys.argv[1:] if argument != "--check"):
        if "--check" in sys.argv:
            check(page)
        else:
            path_of(page).write_text(text_of(page), encoding="utf-8")
