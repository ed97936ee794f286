"""Write ./NAME: an installable backend whose plain kernels pass, to replace one by one."""

from __future__ import annotations

import argparse
import re
import shutil
from pathlib import Path

from conformance.cli import CommandError, starter_kernels
from spec_ref.backend import backend_names
from spec_ref.c_sdk import header

TEMPLATE = Path(__file__).parents[1] / "starter"
C_TEMPLATE = TEMPLATE / "c_sdk"
README = "README.md"
BUILT_IN_DEVICES = ("cpu", "cuda")


def describe(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="such as acme; it also names the device")
    parser.add_argument(
        "--c-sdk", action="store_true", help="write the memory and the kernels in C, not in NumPy"
    )


def _python_package() -> dict[str, str]:
    files = {source.name: source.read_text(encoding="utf-8") for source in TEMPLATE.glob("*.py")}
    return files | starter_kernels.from_formulas(TEMPLATE)


def _c_package() -> dict[str, str]:
    sources = (path for path in C_TEMPLATE.iterdir() if path.is_file() and path.stem != README)
    files = {path.name.removesuffix(".in"): path.read_text(encoding="utf-8") for path in sources}
    return files | {"ofc.h": header.text()}


def _files(name: str, in_c: bool) -> dict[Path, str]:
    device = name.replace("-", "_")
    package = _c_package() if in_c else _python_package()
    files = {Path(f"spec_ref_{device}", file): text for file, text in package.items()}
    for folder, file in ((C_TEMPLATE if in_c else TEMPLATE, README), (TEMPLATE, "pyproject.toml")):
        files[Path(file)] = (folder / f"{file}.in").read_text(encoding="utf-8")
    return {
        path: text.replace("BACKEND_NAME", name).replace("DEVICE_TYPE", device)
        for path, text in files.items()
    }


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
        for path, text in _files(name, options.c_sdk).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text, encoding="utf-8")
    except OSError as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise CommandError(f"cannot write in {folder}: {error.strerror}") from None
    print(f"./{name} is written. Next:\n\n  pip install -e ./{name}")
    print(f"  oneflow-conformance run --backend={name} --report-dir=report")
    return 0
