"""The worked examples and the refused calls of a declaration."""

from __future__ import annotations

from typing import Any

import numpy as np

from conformance.harness import forms, runs
from conformance.harness.kit import Kit
from conformance.model.spaces import Sample


def _in_dtype(kit: Kit, sample: Sample) -> Sample:
    def arrays(values: dict[str, Any]) -> dict[str, Any]:
        return {name: kit.array(v) if isinstance(v, list) else v for name, v in values.items()}

    options, inputs, state = map(arrays, (sample.options, sample.inputs, sample.state))
    return Sample(options, inputs, state, sample.training)


def worked(kit: Kit, example: str, backward: bool) -> None:
    given = kit.subject.worked[example]
    gradient: dict[str, Any] = (
        {"dy": {"fill": np.ravel(given.dy)}, "judges_forward": False} if backward else {}
    )
    runs.check(kit, _in_dtype(kit, given.call), literals=given.due, **gradient)


def refused(kit: Kit, mistake: str) -> None:
    refusal = kit.subject.errors[mistake]
    sample = _in_dtype(kit, refusal.call)
    inputs = [None if values is None else kit.input(values) for values in sample.inputs.values()]
    with kit.raises(*refusal.types):
        kit.run(forms.calling(kit, runs.construct(kit, sample.options), sample.options), *inputs)
