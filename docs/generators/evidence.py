"""The pages of witnesses, results, errata and planted faults."""

from __future__ import annotations

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import Any

from conformance import corpus
from spec_ref import errata
from tests.strength.faults import all_faults
from tools.markdown import code, table
from tools.results import KERNELS_ONLY

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

DATA = Path(__file__).parents[1] / "data"
IN_PART, NEITHER, UNRECORDED = "None in full", "None", "Not recorded yet"
COUNTS = {
    "passed": "Passed",
    "inherited": "Inherited",
    "known": "Known failures",
    "unsupported": "Unsupported",
}


@cache
def recorded(name: str) -> dict[str, Any]:
    return tomllib.loads((DATA / f"{name}.toml").read_text(encoding="utf-8"))


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def testimony(clause: str) -> dict[str, str]:
    return recorded("witnesses")["clauses"].get(clause, {})


def _title(witnesses: Sequence[str]) -> str:
    names = [recorded("witnesses")["frameworks"][w].rpartition(" ")[0] for w in witnesses]
    return _listed(names) if len(names) > 1 else f"{names[0]} alone"


def _witness_group(clause: str) -> str:
    releases, words = recorded("witnesses")["frameworks"], testimony(clause)
    # A witness with only kernels has no entry for a clause that does not judge them.
    if releases.keys() - words.keys() - KERNELS_ONLY.keys():
        return UNRECORDED
    if witnesses := [name for name in releases if words.get(name) == "all"]:
        return _title(witnesses)
    return IN_PART if "some" in words.values() else NEITHER


def witness_groups() -> dict[str, str]:
    """For each clause that is not timed, its heading on the page of witnesses."""
    clauses = (case.clause for case in corpus.all_cases().values())
    untimed = {clause.id for clause in clauses if clause.kind != "performance"}
    return {id: _witness_group(id) for id in sorted(untimed)}


def _witnesses_page() -> Iterator[str]:
    releases, headings = recorded("witnesses")["frameworks"], witness_groups()
    sets = (some for n in range(len(releases), 0, -1) for some in combinations(releases, n))
    titles = [*map(_title, sets), IN_PART, NEITHER, UNRECORDED]
    groups = {title: [c for c, own in headings.items() if own == title] for title in titles}
    groups = {title: clauses for title, clauses in groups.items() if clauses}
    counts = [
        f"{release} witnesses {sum(testimony(c).get(name) == 'all' for c in headings)}"
        for name, release in releases.items()
    ]
    yield "# Witnesses"
    yield (
        "A framework witnesses a clause if it passes every case of it that it can run, on a CPU. "
        f"Of the {len(headings)} clauses that are not about speed, {_listed(counts)}. The data is "
        "`docs/data/witnesses.toml`, and a check fails if a framework's run contradicts it."
    )
    yield (
        "[ONNX Runtime](../onnxruntime.md) supplies only forward kernels. It counts for the norms, "
        "resampling, the quantisers and the families, where a case ran its kernel."
    )
    yield table(["Witness", "Clauses"], ([title, len(ids)] for title, ids in groups.items()))
    yield (
        f"Under *{IN_PART}*, a framework passes some cases and is known to fail others. "
        f"The clauses under *{NEITHER}* pin an [erratum](errata.md), or something that only "
        "OneFlow 1.0.0 or a GPU has, so they rest on its documentation and source."
    )
    for title, clauses in groups.items():
        yield f"## {title}"
        yield code(clauses)


def _results_page() -> Iterator[str]:
    yield "# Results of the shipped backends"
    yield (
        "These are counts of cases in each backend's recorded run, on a CPU, with any distributed "
        "cases on 2 ranks. Cases added since that run are not counted. The data is "
        "`docs/data/results.toml`."
    )
    yield (
        "`cupy` has not run on a GPU, so it is not listed. The frameworks are those of "
        "[witnesses](witnesses.md), and the Numba backend's speed has "
        "[its own page](../cpu-speed.md)."
    )
    for backend, run in recorded("results").items():
        profiles = dict(run)
        yield f"## `{backend}`"
        yield f"The recorded run has the `corpus_hash` `{profiles.pop('corpus_hash')}`."
        rows = ([name, row["verdict"], *map(row.get, COUNTS)] for name, row in profiles.items())
        yield table(["Profile", "Verdict", *COUNTS.values()], rows)


def _errata_page() -> Iterator[str]:
    yield "# Errata"
    yield (
        "Where OneFlow departs from its own documentation or breaks, and what the spec requires. "
        "What is said of 0.9.0 on a CPU was observed. What is said of 1.0.0 and CUDA comes from "
        "their source, and has not been run. The data is in `spec_ref/errata`."
    )
    by_reason = defaultdict(list)
    for e in errata.load():
        anchor = f"[{e.id}]{{#{e.id.lower()}}}"
        by_reason[e.why].append([anchor, f"`{e.input}`", e.upstream, e.required, code(e.cases)])
    for reason, rows in by_reason.items():
        yield f"## {reason.removesuffix('.')}"
        yield table(["Id", "Input", "OneFlow", "Required", "Pinned by"], rows)


def _faults_page() -> Iterator[str]:
    faults = sorted(all_faults(), key=lambda fault: (fault.clause, fault.name))
    yield "# Faults that the suite catches"
    yield (
        f"`tests/strength/faults` has {len(faults)} backends with one fault each. The project's "
        "tests require that each fails the clause that is about its fault."
    )
    rows = ([f"`{fault.clause}`", fault.name, fault.description] for fault in faults)
    yield table(["Clause", "Backend", "Fault"], rows)


def pages() -> Iterator[tuple[str, str]]:
    for name, parts in (
        ("witnesses.md", _witnesses_page()),
        ("results.md", _results_page()),
        ("errata.md", _errata_page()),
        ("faults.md", _faults_page()),
    ):
        yield name, "\n\n".join(parts) + "\n"
