import re
import sys

from benchmarks.families import racing
from benchmarks.families.tasks import TASKS

sides = racing.own_side("numba"), racing.torch_side("cpu")
for title, task in TASKS.items():
    if re.search(sys.argv[1], title):
        found = racing.race(task, *sides)
        print(
            f"{title:30} {found.seconds * 1e3:8.3f} ms {found[1]:6.2f}x {found[2] or 0:5.0%}",
            flush=True,
        )
