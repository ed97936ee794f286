"""``python -m conformance`` is ``oneflow-conformance``, and works in a bare checkout too."""

import sys
from pathlib import Path

from conformance.cli import main

if __name__ == "__main__":
    if (backends := Path(__file__).parents[1] / "backends").is_dir():
        sys.path.append(str(backends))
    sys.exit(main())
