"""Reading a COCO annotation file into the arrays that COCOReader gives."""

from __future__ import annotations

import json
import operator
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spec_ref import text_files
from spec_ref.limits import Limit

ANNOTATION_BYTES = Limit("the size of a COCO annotation file", 2**31, "bytes")
LEAST_KEYPOINTS = 10


class Image(NamedTuple):
    id: int
    file_name: str
    height: int
    width: int
    boxes: np.ndarray
    labels: np.ndarray
    points: np.ndarray
    polygons: list[list[int]]
    """For each object, the number of points in each of its polygons."""

    def point_places(self) -> np.ndarray:
        """For each point: its place in its polygon, that one's in its object, and the object's."""
        places = [
            (point, polygon, place)
            for place, lengths in enumerate(self.polygons)
            for polygon, length in enumerate(lengths)
            for point in range(length)
        ]
        return np.array(places, np.int32).reshape(-1, 3)


class _Object(NamedTuple):
    box: np.ndarray
    """Left, top, width and height."""
    label: int
    polygons: list[np.ndarray]
    visible_keypoints: int | None


@contextmanager
def _reading(path: Path, what: str) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{path}: {what} lacks {error.args[0]!r}") from None
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{path}: {what} is malformed: {error}") from None


def _whole(name: str, value: Any, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    """Some tools write 480.0."""
    if not isinstance(value, (int, float)) or not low <= value <= high or value != int(value):
        raise ValueError(f"{name} must be a whole number from {low} to {high}, got {value!r:.40}")
    return int(value)


def _rows(name: str, numbers: Any, width: int) -> np.ndarray:
    with np.errstate(over="ignore"):
        values = np.array(numbers, np.float32)
    if values.ndim != 1 or len(values) % width or not np.isfinite(values).all():
        raise ValueError(f"{name} must be a list of finite numbers, in groups of {width}")
    return values.reshape(-1, width)


def _object(entry: Any, labels: dict[int, int]) -> _Object:
    if (category := _whole("category_id", entry["category_id"])) not in labels:
        raise ValueError(f"no category has the id {category}")
    if len(boxes := _rows("bbox", entry["bbox"], 4)) != 1:
        raise ValueError(f"bbox must have 4 numbers, got {boxes.size}")
    # A mask in run lengths is a dict, and has no polygons.
    outlines = entry.get("segmentation")
    polygons = [_rows("a polygon", p, 2) for p in outlines] if isinstance(outlines, list) else []
    visible = None
    if "keypoints" in entry:
        visible = int((_rows("keypoints", entry["keypoints"], 3)[:, 2] > 0).sum())
    return _Object(boxes[0], labels[category], polygons, visible)


def _is_worth_training_on(objects: list[_Object]) -> bool:
    if not any((own.box[2:] > 1).all() for own in objects):
        return False
    visible = sum(own.visible_keypoints or 0 for own in objects)
    return objects[0].visible_keypoints is None or visible >= LEAST_KEYPOINTS


def _image(id: int, file_name: str, height: int, width: int, objects: list[_Object]) -> Image:
    boxes = np.array([own.box for own in objects], np.float32).reshape(-1, 4)
    # From a corner and lengths to the first and last pixels, within the image.
    boxes[:, 2:] = boxes[:, :2] + np.maximum(boxes[:, 2:] - 1, 0)
    boxes = np.clip(boxes, 0, np.array([width - 1, height - 1] * 2, np.float32))
    is_kept = (boxes[:, 2:] > boxes[:, :2]).all(axis=1)
    kept = [own for own, keeps in zip(objects, np.ravel(is_kept), strict=True) if keeps]
    polygons = [polygon for own in kept for polygon in own.polygons]
    return Image(
        *(id, file_name, height, width),
        boxes=boxes[is_kept],
        labels=np.array([own.label for own in kept], np.int32),
        points=np.concatenate([np.empty((0, 2), np.float32), *polygons]),
        polygons=[list(map(len, own.polygons)) for own in kept],
    )


def read_images(path: Path, only_annotated: bool) -> list[Image]:
    """In the order of their ids. A ValueError names the entry that is at fault."""
    text = text_files.read(path, ANNOTATION_BYTES)
    with _reading(path, "the file"):
        document = json.loads(text)
        # The files of a test set have no annotations.
        listed, annotations = list(document["images"]), list(document.get("annotations", ()))
        categories = list(document.get("categories", ()))
    with _reading(path, "a category"):
        ids = sorted({_whole("id", category["id"]) for category in categories})
    labels = {id: label for label, id in enumerate(ids, 1)}

    images: dict[int, tuple[str, int, int, list[_Object]]] = {}
    for place, entry in enumerate(listed):
        with _reading(path, f"images[{place}]"):
            if (id := _whole("id", entry["id"])) in images:
                raise ValueError(f"an earlier image has the id {id}")
            if not isinstance(name := entry["file_name"], str):
                raise ValueError(f"file_name must be text, got {name!r:.40}")
            height, width = (_whole(key, entry[key], 1, 2**31 - 1) for key in ("height", "width"))
            images[id] = name, height, width, []
    for place, entry in enumerate(annotations):
        with _reading(path, f"annotations[{place}]"):
            if entry.get("iscrowd") == 1:
                continue
            if (id := _whole("image_id", entry["image_id"])) not in images:
                raise ValueError(f"no image has the id {id}")
            images[id][-1].append(_object(entry, labels))

    found = [
        _image(id, *fields)
        for id, fields in sorted(images.items(), key=operator.itemgetter(0))
        if not only_annotated or _is_worth_training_on(fields[-1])
    ]
    if not found:
        hint = " with annotations; see remove_images_without_annotations" * bool(images)
        raise ValueError(f"{path} lists no image{hint}")
    return found
