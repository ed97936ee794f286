"""Write ./NAME: an installable backend whose plain NumPy kernels pass, to replace one by one."""

from __future__ import annotations

import argparse
import re
import shutil
from pathlib import Path

from conformance.cli import CommandError, starter_kernels
from spec_ref.backend import backend_names

TEMPLATE = Path(__file__).parents[1] / "starter"
BUILT_IN_DEVICES = ("cpu", "cuda")


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="such as acme; it also names the device")


def _files(name: str) -> dict[Path, str]:
    device = name.replace("-", "_")
    files = {}
    for source in (*TEMPLATE.glob("*.py"), *TEMPLATE.glob("*.in")):
        is_code = source.suffix == ".py"
        path = Path(f"spec_ref_{device}", source.name) if is_code else Path(source.stem)
        text = source.read_text(encoding="utf-8")
        files[path] = text.replace("BACKEND_NAME", name).replace("DEVICE_TYPE", device)
    for module, text in starter_kernels.from_formulas(TEMPLATE).items():
        files[Path(f"spec_ref_{device}", module)] = text
    return files


def main(options: argparse.Namespace) -> int:
    name, folder = options.name, Path(options.name)
    if not re.fullmatch(r"[A-Za-z]([\w-]*[A-Za-z0-9])?", name, re.ASCII):
        raise CommandError(
            f"{name!r} cannot name a package: start with a letter, and use only letters, digits, "
            "and - or _ between them"
        )
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise CommandError(f"{folder} exists already, and is left as it is")
    taken = {other.lower().replace("_", "-") for other in (*backend_names(), *BUILT_IN_DEVICES)}
    if name.lower().replace("_", "-") in taken:
        raise CommandError(f"{name} already names a backend or a device; choose another name")
    try:
        for path, text in _files(name).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise CommandError(f"cannot write in {folder}: {error.strerror}") from None
    print(f"./{name} is written. Next:\n\n  pip install -e ./{name}")
    print(f"  oneflow-conformance run --backend={name} --report-dir=report")
    return 0
