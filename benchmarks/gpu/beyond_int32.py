"""The suite's cases on float16 tensors of over 2^31 elements, and small ones on the emulator."""

from __future__ import annotations

import sys
import tempfile
import traceback
from pathlib import Path

import spec_ref
from conformance import corpus
from conformance.harness.kit import Kit
from conformance.model.clause import BEYOND_INT32
from conformance.sweeps.beyond_int32 import ELEMENTS, check_beyond


def main(name: str) -> int:
    backend, failed, tried = spec_ref.load_backend(name), [], 0
    elements = 2**12 if backend.emulated else ELEMENTS
    for case in corpus.cases_in([BEYOND_INT32]):
        if case.dtype != "float16":
            continue
        try:
            check_beyond(
                Kit(backend, case, Path(tempfile.gettempdir())), case.arguments["call"], elements
            )
        except spec_ref.UnsupportedOperator:
            continue
        except Exception:
            traceback.print_exc()
            failed.append(case.id)
        tried += 1
    print(f"{tried - len(failed)} of {tried} pass beyond {elements} elements", *failed)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
