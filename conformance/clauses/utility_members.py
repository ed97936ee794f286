"""Presence and signature, for the members of what is not a Module and so has no page."""

from __future__ import annotations

import inspect
from typing import Any

from conformance.clauses.members import require_signature
from conformance.harness.kit import Kit
from conformance.model.clause import Chapter
from conformance.numerics.checks import holds
from conformance.operators import SUBJECTS


def presence(kit: Kit) -> None:
    """Each documented member exists, and is callable."""
    holds(
        callable(getattr(kit.cls, kit.member, None)), f"a callable {kit.subject.path}.{kit.member}"
    )


def signature(kit: Kit) -> None:
    """Each takes its documented parameters under their names, in their order and with their
    defaults. It may take further optional ones."""
    presence(kit)
    owner: Any = object.__new__(kit.cls) if inspect.isclass(kit.cls) else kit.cls
    require_signature(kit, getattr(owner, kit.member))


for _name, _subject in SUBJECTS.items():
    _has_members = _subject.is_of_a_family and _subject.signatures and not _subject.is_module
    for _check in (presence, signature) if _has_members else ():
        _chapter = Chapter(_subject.chapter, [_name], kind=_check.__name__)
        _chapter(_check.__name__, *_subject.signatures)(_check)
