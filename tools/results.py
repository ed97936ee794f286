"""Records the reports under build/reports in docs/data, from which the site's pages are built.

A backend that has no reports there keeps its earlier record.
"""

import argparse
import json
import re
import sys
from collections import Counter, defaultdict
from fnmatch import fnmatchcase

from conformance import corpus
from conformance.model.cells import CONTIGUOUS
from conformance.model.clause import INFERENCE, Case
from conformance.model.pages import read_index
from tools.running import ROOT, run_suite

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

REPORTS = ROOT / "build" / "reports"
DATA = ROOT / "docs" / "data"
OURS = ("reference", "numba", "cupy-emulated")
FRAMEWORKS = ("oneflow", "torch", "onnxruntime")
WITHOUT_RANKS = ("torch", "onnxruntime")
# A witness that supplies only kernels, and the clauses that judge code of ours even where one of
# those runs: Module and argument checks, the tape, and kernels for which it has no operator.
KERNELS_ONLY = {
    "onnxruntime": (
        *("checkpoint.*", "layer.*", "module.*", "*.bad-*", "*.integers"),
        *("*-backward", "quantize.*gradient", "quantize.constants"),
        *("crop.*", "min-max.*", "observer.*"),
    )
}
COUNTED = ("passed", "inherited", "known", "unsupported")
NOT_RUN = "not run"
COMMAND = "python -m tools.results"
COMMENTS = {
    "results": "Each backend's verdicts, and its counts of cases in the recorded run.",
    "support": "How each backend does on the float32 cases about each entry's results.",
    "witnesses": 'Of the cases of a clause that a framework can run, it passes "all", "some" or '
    '"none".',
}


class UnusableReport(Exception):
    pass


def report_paths(backend):
    """Of its run in one process, and of its run of the distributed cases."""
    runs = [backend] if backend in WITHOUT_RANKS else [backend, f"{backend}-ranks"]
    return [REPORTS / run / "report.json" for run in runs]


def _read(path):
    if not path.exists():
        raise UnusableReport(f"{path} is missing; CONTRIBUTING.md says which runs write it")
    report = json.loads(path.read_text(encoding="utf-8"))
    if not report["complete"]:
        raise UnusableReport(f"{path} is of a run that did not finish")
    return report


def joined_report(backend):
    """Its runs as one report, with only the profiles that ran."""
    report, *on_ranks = map(_read, report_paths(backend))
    cases = {case["id"]: case for case in report["cases"]}
    verdicts = report["verdicts"]
    for run in on_ranks:
        if run["corpus_hash"] != report["corpus_hash"]:
            raise UnusableReport(f"the two reports of {backend} are of different cases; run both")
        cases |= {case["id"]: case for case in run["cases"] if case["kind"] == "distributed"}
        verdicts |= {p: v for p, v in run["verdicts"].items() if verdicts.get(p) in (NOT_RUN, None)}
    ran = {profile: verdict for profile, verdict in verdicts.items() if verdict != NOT_RUN}
    for case in cases.values():
        if case["status"] == NOT_RUN and case["kind"] != "performance" and case["profile"] in ran:
            raise UnusableReport(f"the run of {backend} was filtered: it left out {case['id']}")
    return report | {"cases": list(cases.values()), "verdicts": ran}


def results_of(report):
    counts = Counter((case["profile"], case["status"]) for case in report["cases"])
    # This profile's cases each belong to another one too.
    counts.update((INFERENCE, case["status"]) for case in report["cases"] if case.get(INFERENCE))
    return {"corpus_hash": report["corpus_hash"]} | {
        profile: {"verdict": verdict} | {status: counts[profile, status] for status in COUNTED}
        for profile, verdict in report["verdicts"].items()
    }


def _testifies(framework, case):
    if framework not in KERNELS_ONLY:
        return True
    is_ours = any(fnmatchcase(case["clause"], pattern) for pattern in KERNELS_ONLY[framework])
    return not is_ours and case["status"] not in ("inherited", "unsupported")


def testimony_of(framework, report):
    """For each untimed clause that ran: "all", "some" or "none" of its supported cases passed."""
    statuses = defaultdict(set)
    for case in report["cases"]:
        if case["kind"] != "performance" and _testifies(framework, case):
            statuses[case["clause"]] |= {case["status"]} - {"unsupported"}
    return {
        clause: "none" if "passed" not in seen else "some" if len(seen) > 1 else "all"
        for clause, seen in statuses.items()
        if NOT_RUN not in seen
    }


def cases_about(entry: str) -> list[Case]:
    """Those that any backend is held to, and if there are such, only those about its results."""
    cases = [
        case
        for case in corpus.cases_of_entry(entry)
        if case.clause.is_about_behaviour
        and case.clause.layout == CONTIGUOUS
        and not case.optional_dtypes
        # Each of the five classes repeats Module's cases, and only some frameworks have all five.
        and (entry != "Module" or case.class_name == "InstanceNorm2d")
    ]
    return [case for case in cases if case.judges_values] or cases


def _support(cases, statuses):
    ran = [(case, statuses[case.id]) for case in cases if statuses.get(case.id, NOT_RUN) != NOT_RUN]
    counts = Counter(status for _, status in ran)
    right = counts["passed"] + counts["inherited"]
    if not (counts["passed"] or counts["known"]):
        return "inherited" if ran and right == len(ran) else "no"
    if right == len(ran):
        return "yes"
    lacks_gradients = all(c.footprint.has_gradients for c, s in ran if s == "unsupported")
    return "forward" if lacks_gradients and not counts["known"] else f"{right} of {len(ran)}"


def support_of(report, is_framework=False):
    """A word, or a count, for each entry of the index."""
    statuses = {case["id"]: case["status"] for case in report["cases"]}
    if is_framework:  # It inherits only from `object`, and never from the reference.
        statuses = {id: status.replace("inherited", "passed") for id, status in statuses.items()}
    entries = (entry for entries in read_index().values() for entry in entries)
    return {entry: _support(cases_about(entry), statuses) for entry in entries}


def load(name):
    return tomllib.loads((DATA / f"{name}.toml").read_text(encoding="utf-8"))


def _pair(key, value):
    """A line of TOML. A record is an inline table, so that a diff has one line for each."""
    key = json.dumps(key) if "." in key else key
    if isinstance(value, dict):
        return f"{key} = {{ {', '.join(_pair(*item) for item in value.items())} }}"
    return f"{key} = {json.dumps(value)}"


def _save(name, tables):
    lines = [f"# Written by: {COMMAND}", f"# {COMMENTS[name]}"]
    for title, table in tables.items():
        lines += ["", f"[{title}]", *(_pair(*item) for item in table.items())]
    (DATA / f"{name}.toml").write_text("\n".join(lines) + "\n", encoding="utf-8")


def record():
    present = [b for b in (*OURS, *FRAMEWORKS) if any(path.exists() for path in report_paths(b))]
    if not present:
        raise UnusableReport(
            f"{REPORTS} has no reports; CONTRIBUTING.md says which runs write them"
        )
    reports = {backend: joined_report(backend) for backend in present}
    results = load("results") | {name: results_of(report) for name, report in reports.items()}
    _save("results", {name: results[name] for name in (*OURS, *FRAMEWORKS) if name in results})

    support = defaultdict(dict, load("support")["entries"])
    for name, report in reports.items():
        for entry, word in support_of(report, name in {*FRAMEWORKS} - {*KERNELS_ONLY}).items():
            support[entry][name] = word
    _save("support", {"entries": support})

    witnesses = load("witnesses")
    releases, clauses = witnesses["frameworks"], defaultdict(dict)
    for name in FRAMEWORKS:
        if name in reports:
            releases[name] = re.split("[+,]", reports[name]["backend"]["device_name"])[0]
            testimony = testimony_of(name, reports[name])
        else:
            testimony = _recorded_testimony(name)
        for clause, word in testimony.items():
            clauses[clause][name] = word
    _save("witnesses", {"frameworks": releases, "clauses": dict(sorted(clauses.items()))})
    print(f"Recorded {', '.join(reports)}.")


def _recorded_testimony(framework):
    clauses = load("witnesses")["clauses"]
    return {clause: words[framework] for clause, words in clauses.items() if framework in words}


def contradictions(framework, report):
    existing = {case["clause"] for case in report["cases"]}
    testimony = testimony_of(framework, report)
    for clause, recorded in _recorded_testimony(framework).items():
        if clause not in existing:
            yield f"{framework}: the recorded clause {clause} no longer exists"
        # Which of a known failure's cases fail can depend on the CPU, and its run checks the rest.
        elif (found := testimony.get(clause, NOT_RUN)) != recorded and {found, recorded} != {
            "all",
            "some",
        }:
            yield f"{framework}: {clause} is recorded as {recorded!r}, but the run gave {found!r}"
    for profile, row in load("results").get(framework, {}).items():
        found = report["verdicts"].get(profile, NOT_RUN)
        if profile != "corpus_hash" and found != row["verdict"]:
            yield f"{framework}: {profile} is recorded as {row['verdict']!r}, but is {found!r}"


def check():
    """The exit status. Counts may differ, and a new clause need not be recorded."""
    problems, unrecorded = [], set()
    for framework in FRAMEWORKS:
        report = joined_report(framework)
        problems += contradictions(framework, report)
        unrecorded |= testimony_of(framework, report).keys() - _recorded_testimony(framework).keys()
    for problem in problems:
        print(problem)
    if unrecorded:
        print(f"Not recorded yet: {', '.join(sorted(unrecorded))}")
    if problems or unrecorded:
        print(f"To record these runs in docs/data: {COMMAND}")
    return int(bool(problems))


def run_our_backends():
    for backend in OURS:
        runs = (("not perf", 1), ("distributed", 2))
        for path, (marks, ranks) in zip(report_paths(backend), runs, strict=True):
            options = [f"--backend={backend}", "-m", marks, f"--report-dir={path.parent}"]
            options.append("--profile=all")
            run = run_suite(*options, ranks=ranks)
            assert run.status == 0, run.output


def main(arguments=None):
    parser = argparse.ArgumentParser(COMMAND, description=__doc__)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--run", action="store_true", help="run our own backends first")
    mode.add_argument(
        "--check",
        action="store_true",
        help="write nothing, and fail if the data contradicts a witness's report",
    )
    options = parser.parse_args(arguments)
    try:
        if options.check:
            return check()
        if options.run:
            run_our_backends()
        record()
    except UnusableReport as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
