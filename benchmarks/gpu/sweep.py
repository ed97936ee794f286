"""Times each launch parameter's other values, on the workloads that it bears on."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import spec_ref
from benchmarks.gpu.workloads import Prepared, tensor_cases
from conformance.model.clause import Case
from spec_ref.drafts import drafted
from spec_ref_cupy import tuning

CALLS, TRIALS = 20, 3
# For each parameter: the values to try, and the cases to try them on.
SWEEP = {
    "band_rows": (
        (4, 8, 32, 64),
        ["*-171-to-300-*", "*-trilinear-*", "*-channels-last-past-cache-bi*"],
    ),
    "tile_rows": ((8, 16, 32), ["*-bilinear-backward-*"]),
    "chunk_threads": ((64, 256), ["*.norm-channels-last-*-64x64*"]),
    "crop_threads": ((64, 128), ["*-imagenet-*"]),
    "observer_blocks": ((2, 6, 8, 16), ["*.observer-*"]),
}


def _settings(case: Case) -> Iterator[dict[str, int]]:
    yield {}
    for name, (values, patterns) in SWEEP.items():
        if any(map(case.matches, patterns)):
            yield from ({name: value} for value in values)


def main(name: str, path: Path) -> None:
    backend = spec_ref.load_backend(name)
    rows = list[dict[str, Any]]()
    calls, trials = (1, 1) if backend.emulated else (CALLS, TRIALS)
    for case in tensor_cases():
        if not (case.clause.accelerators_only and len(list(_settings(case))) > 1):
            continue
        prepared = Prepared(backend, case, small=backend.emulated)
        for setting in _settings(case):
            tuning.use(replace(tuning.Tuning(), **setting))
            if not setting or backend.emulated:
                prepared.check()
            seconds = min(prepared.seconds(calls) for _ in range(trials))
            figures = {} if backend.emulated else {"seconds": seconds}
            rows.append({"case": case.id, "setting": setting} | figures)
        # After each case, since the time may run out.
        with drafted(path) as file:
            file.write(json.dumps({"version": 1, "rows": rows}, indent=1).encode())
    print(f"{len(rows)} settings have run")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
