"""A page for each family, which leads to its classes and to the chapters of its clauses."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from conformance import corpus
from conformance.model.clause import DEFAULT_PROFILES, PARALLEL
from generators import api, entries
from tools.markdown import code

TENSORS, OTHERS, SHARED = "Tensor functions", "Beyond the index", "What all classes share"
LEADS = {
    TENSORS: "The functions of tensors that networks use between their layers.",
    OTHERS: "Initialisers, optimisers, checkpoints and other things that the index does not list.",
    SHARED: "These clauses apply to the classes of several families.",
}


def _chapters() -> dict[str, list[str]]:
    """By the heading of their family."""
    of_class = {
        case.class_name: heading
        for heading, listed in entries.by_family().items()
        for entry in listed
        for case in entry.cases
        if entry.name != "Module"
    }
    classes, profiles = defaultdict(set), defaultdict(set)
    for case in corpus.cases_by_id().values():
        chapter = case.clause.id.partition(".")[0]
        classes[chapter].add(case.class_name)
        profiles[chapter].add(case.subject.profile)
    found = defaultdict(list)
    for chapter, names in sorted(classes.items()):
        headings = {of_class[name] for name in names if name in of_class}
        headings = headings or {TENSORS if "tensor" in profiles[chapter] else OTHERS}
        found[headings.pop() if len(headings) == 1 else SHARED].append(f"chapter-{chapter}")
    return found


def _lead(listed: list[entries.Entry]) -> str:
    own = {case.subject.profile for entry in listed for case in entry.cases}
    parts = [f"`--profile={name}`" for name in sorted(own - {*DEFAULT_PROFILES})]
    parts += [f"a default run ({code(sorted(own & {*DEFAULT_PROFILES}))})"] * bool(
        own & {*DEFAULT_PROFILES}
    )
    on_ranks = any(case.profile == PARALLEL for entry in listed for case in entry.cases)
    return (
        f"These are checked by {' and '.join(parts)}. "
        + f"On [several ranks](../ranks.md), use `--profile={PARALLEL}`. " * on_ranks
        + "[The table of entries](entries.md) has their kernels, and each backend's support."
    )


def pages() -> Iterator[tuple[str, str]]:
    chapters, families = _chapters(), entries.by_family()
    classes = {heading: [entry.page for entry in listed] for heading, listed in families.items()}
    classes[OTHERS] = [*(entry.page for entry in api.unlisted()), "functions"]
    for number, heading in enumerate([*families, *LEADS]):
        parts = [f"# {heading}", LEADS.get(heading) or _lead(families[heading])]
        for caption, names in (("Reference", classes.get(heading)), ("Clauses", chapters[heading])):
            if names:
                listed = "\n".join(names)
                parts.append(f"```{{toctree}}\n:caption: {caption}\n:maxdepth: 1\n\n{listed}\n```")
        words = "-".join(re.findall(r"\w+", heading.lower()))
        yield f"family-{number:02}-{words}.md", "\n\n".join(parts) + "\n"
