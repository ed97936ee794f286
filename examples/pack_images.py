"""Packs a folder of images into OFRecord parts, with the features that ResNet-50's input reads.

Each subfolder is a class, numbered in the order of the names. A folder without any is one class.
"""

from __future__ import annotations

import argparse
import sys
from contextlib import ExitStack
from pathlib import Path

from rich.progress import track

import spec_ref as flow
from spec_ref.kernels.image_decoding import decode

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp"}


def labelled_images(folder: Path) -> list[tuple[Path, int]]:
    if not folder.is_dir():
        raise ValueError(f"{folder} is not a folder")
    # File managers and archivers leave hidden files with an image's suffix, such as ._cat.jpg.
    names = [
        path.relative_to(folder)
        for top in sorted(folder.iterdir())
        for path in (sorted(top.rglob("*")) if top.is_dir() else [top])
        if path.suffix.lower() in SUFFIXES and not path.is_dir()
    ]
    names = [name for name in names if not any(part.startswith(".") for part in name.parts)]
    if not names:
        raise ValueError(f"{folder} has no file that ends in {', '.join(sorted(SUFFIXES))}")
    classes = [name.parts[0] if len(name.parts) > 1 else "" for name in names]
    labels = {name: label for label, name in enumerate(sorted(set(classes)))}
    return [(folder / name, labels[own]) for name, own in zip(names, classes, strict=True)]


def checked_bytes(path: Path) -> bytes:
    """Decoded once, so that a damaged file is named now and not in the middle of training."""
    content = path.read_bytes()
    try:
        decode(content, "RGB")
    except ValueError as problem:
        raise ValueError(f"{path} {problem}") from None
    return content


def pack(images: list[tuple[Path, int]], target: Path, parts: int) -> None:
    """No earlier part is replaced unless every image could be read."""
    if not 1 <= parts <= len(images):
        raise ValueError(f"--parts must be from 1 to {len(images)}, the number of images")
    paths = [target / f"part-{number:05}" for number in range(parts)]
    if others := sorted(set(target.glob("part-*")) - set(paths)):
        raise ValueError(f"{others[0]} would be read along with the new parts; move it away")
    with ExitStack() as stack:
        writers = [stack.enter_context(flow.OFRecordWriter(path)) for path in paths]
        for number, (path, label) in enumerate(track(images, "Packing")):
            writers[number % parts].write({"encoded": checked_bytes(path), "class/label": label})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path, help="the folder to read")
    parser.add_argument("target", type=Path, help="the folder for part-00000 and the rest")
    parser.add_argument("--parts", type=int, default=1, help="how many; each rank needs one")
    arguments = parser.parse_args()
    try:
        images = labelled_images(arguments.images)
        pack(images, arguments.target, arguments.parts)
    except (ValueError, OSError) as error:
        sys.exit(f"error: {error}")
    print(f"{len(images)} images are in {arguments.parts} parts under {arguments.target}")


if __name__ == "__main__":
    main()
