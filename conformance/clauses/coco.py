"""COCOReader, alone and on several ranks."""

from __future__ import annotations

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from conformance.harness.kit import Kit
from conformance.harness.ranks import Ranks
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import equal, holds

clause = Chapter("coco", ["COCOReader"], vectors=False)
on_ranks = Chapter("coco", ["COCOReader"], kind="distributed")

SQUARE = [1, 1, 5, 1, 5, 5, 1, 5]
OUTPUTS = ("files", "ids", "sizes", "boxes", "labels", "points", "places")


def image(id: int, height: int = 20, width: int = 30) -> dict[str, Any]:
    return {"id": id, "file_name": f"{id}.jpg", "height": height, "width": width}


def thing(image_id: int, bbox: Any = (1, 1, 5, 5), **fields: Any) -> dict[str, Any]:
    usual = {"category_id": 3, "iscrowd": 0, "segmentation": [SQUARE]}
    return {"image_id": image_id, "bbox": bbox} | usual | fields


def content(id: int) -> bytes:
    """The reader does not decode it."""
    return b"\xff\xd8\0" + b"%d" % id


def reader(kit: Kit, images: Any, things: Any = None, batch_size: int = 1, **options: Any) -> Any:
    """By default each image has one object, and the reader does not shuffle."""
    folder, things = (
        kit.folder(),
        [thing(own["id"]) for own in images] if things is None else things,
    )
    for own in images:
        (folder / own["file_name"]).write_bytes(content(own["id"]))
    document = {
        "images": images,
        "annotations": [{"id": 100 - place} | own for place, own in enumerate(things)],
        "categories": [{"id": id, "name": f"kind {id}"} for id in (90, 3, 7)],
    }
    (folder / "instances.json").write_text(json.dumps(document, indent=1), encoding="utf-8")
    files = str(folder / "instances.json"), str(folder)
    return kit.make(*files, batch_size, **{"shuffle": False} | options)


def numbered(ids: Iterable[int]) -> list[dict[str, Any]]:
    return list(map(image, ids))


def ids_read(kit: Kit, module: Any, calls: int) -> list[int]:
    return [id for _ in range(calls) for id in kit.host(kit.run(module)[1]).tolist()]


def expect_arrays(kit: Kit, module: Any, **due: Any) -> None:
    """Of one batch: for each named output, each image's array."""
    outputs = dict(zip(OUTPUTS, kit.run(module), strict=True))
    dtypes = {"files": "int8", "boxes": "float32", "points": "float32"}
    for name, arrays in due.items():
        equal((name, outputs[name].dtype), (name, kit.flow.tensor_buffer))
        found = [(name, array.dtype.name, array.tolist()) for array in outputs[name].numpy()]
        equal(found, [(name, dtypes.get(name, "int32"), own) for own in arrays])


@clause("outputs", "forward")
def outputs(kit: Kit) -> None:
    """A batch is seven tensors: each image's bytes as int8, its id, its height and width, its
    boxes, their labels, the points of their polygons, and each point's place in its polygon, that
    one's in its object, and the object's. Labels count the categories from 1, in the order of
    their ids. Objects keep the file's order, and crowds are left out."""
    things = [
        thing(8, (2, 3, 4, 6), category_id=90, segmentation=[SQUARE, list(range(10))]),
        thing(2**40, category_id=7),
        thing(8, iscrowd=1, segmentation={"counts": [600], "size": [20, 30]}),
        thing(8, (0.5, 1.25, 2.5, 3)),
    ]
    module = reader(kit, [image(2**40, 10, 11), image(8)], things, 2)
    _, ids, sizes, *_ = kit.run(module)
    kit.expect(ids, [8, 2**40], "int64", "cpu")
    kit.expect(sizes, [[20, 30], [10, 11]], "int32", "cpu")
    square = np.reshape(SQUARE, (4, 2)).tolist()
    runs = [(4, 0, 0), (5, 1, 0), (4, 0, 1)]
    places = [[point, *rest] for length, *rest in runs for point in range(length)]
    expect_arrays(
        kit,
        module,
        files=[np.frombuffer(content(id), np.int8).tolist() for id in (8, 2**40)],
        boxes=[[[2, 3, 5, 8], [0.5, 1.25, 2, 3.25]], [[1, 1, 5, 5]]],
        labels=[[3, 1], [2]],
        points=[square + np.arange(10).reshape(5, 2).tolist() + square, square],
        places=[places, places[:4]],
    )


@clause("boxes", "forward")
def boxes(kit: Kit) -> None:
    """A box of (left, top, width, height) becomes its first and last pixels, cut to the image. It
    is left out unless its last pixel then lies to the right of its first, and below it."""
    given = [(-4, -2, 10, 5), (25, 15, 50, 50), (3, 3, 1, 9), (3, 3, 9, 0.5), (29, 0, 5, 5)]
    module = reader(kit, [image(1)], [thing(1, box) for box in given])
    expect_arrays(kit, module, boxes=[[[0, 0, 5, 2], [25, 15, 29, 19]]])


@clause("labels-follow-boxes", "forward")
def labels_follow_boxes(kit: Kit) -> None:
    """An object whose box is left out has no label and no polygons either."""
    things = [thing(1, (3, 3, 1, 9)), thing(1, category_id=90)]
    places = [[point, 0, 0] for point in range(4)]
    expect_arrays(kit, reader(kit, [image(1)], things), labels=[[3]], places=[places])


@clause(
    "outlines",
    "forward",
    cases={
        "triangle": params(outline=[[1, 1, 5, 1, 1, 5]], points=[[1, 1], [5, 1], [1, 5]]),
        "run-lengths": params(outline={"counts": [600], "size": [20, 30]}, points=[]),
        "none": params(outline=[], points=[]),
    },
)
def outlines(kit: Kit, outline: Any, points: Any) -> None:
    """A polygon may be a triangle. An object with a mask in run lengths, or with no outline, has
    no points."""
    module = reader(kit, [image(1)], [thing(1, segmentation=outline)])
    expect_arrays(kit, module, labels=[[1]], points=[points])


@clause("order", "forward")
def order(kit: Kit) -> None:
    """Without a shuffle the images go in the order of their ids, and then again. Every batch is
    full."""
    equal(
        ids_read(kit, reader(kit, numbered([30, 4, 12]), batch_size=2), 4),
        [4, 12, 30] * 2 + [4, 12],
    )


@clause("removal", "forward")
def removal(kit: Kit) -> None:
    """By default an image is left out unless it has a box of over 1 pixel each way that is no
    crowd. If its first object has keypoints, it also needs 10 visible ones in all."""

    def person(id: int, visible: int) -> dict[str, Any]:
        return thing(id, keypoints=[5, 5, 1] * visible + [5, 5, 0] * (17 - visible))

    things = [thing(2, iscrowd=1), thing(3, (1, 1, 1, 9)), thing(3, (1, 1, 9, 1))]
    things += [thing(4, (1, 1, 1, 1)), thing(4, (1, 1, 1.5, 1.5)), person(5, 9)]
    things += [person(6, 4), person(6, 6), thing(7), person(7, 1)]
    images = numbered(range(1, 8))
    equal(ids_read(kit, reader(kit, images, things, 4), 1), [4, 6, 7, 4])
    module = reader(kit, images, things, 7, remove_images_without_annotations=False)
    equal(ids_read(kit, module, 1), list(range(1, 8)))


@clause("groups", "forward")
def groups(kit: Kit) -> None:
    """By default the images of a batch all have the same height // width. Each image joins its
    group's unfinished batch, and the batches come in the order of their first images."""
    sizes = [(10, 30), (40, 25), (30, 12), (25, 25), (24, 25), (19, 10)]
    images = [image(id, *size) for id, size in enumerate(sizes)]
    equal(ids_read(kit, reader(kit, images, batch_size=2), 5), [0, 4, 1, 3, 2, 2, 5, 1, 0, 4])
    mixed = reader(kit, images, batch_size=3, group_by_aspect_ratio=False)
    equal(ids_read(kit, mixed, 2), list(range(6)))


@clause("shuffle", "forward")
def shuffle(kit: Kit) -> None:
    """With a shuffle each epoch has every image once, in an order of its own. A seed fixes those
    orders, and without one they differ from reader to reader."""

    def epochs(seed: int | None) -> list[tuple[int, ...]]:
        module = reader(kit, numbered(range(24)), batch_size=8, shuffle=True, random_seed=seed)
        return [tuple(ids_read(kit, module, 3)) for _ in range(2)]

    equal(epochs(5) == epochs(5), True)
    orders = [tuple(range(24)), *epochs(5), *epochs(50), *epochs(None), *epochs(None)]
    equal({tuple(sorted(own)) for own in orders}, {tuple(range(24))})
    holds(len(set(orders)) == len(orders), "another order in each epoch and with each seed")


@clause(
    "bad-annotations",
    "forward",
    cases={
        "no-such-image": params(things=[thing(1), thing(2)], names="annotations[1]"),
        "no-such-category": params(things=[thing(1, category_id=4)], names="annotations[0]"),
        "short-box": params(things=[thing(1, (1, 1, 5))], names="bbox"),
        "nothing-left": params(things=[], names="no image"),
    },
)
def bad_annotations(kit: Kit, things: Any, names: str) -> None:
    """An annotation file that is wrong, or leaves no image to read, is a ValueError by the first
    call. It names the file and the fault."""
    with kit.raises(ValueError, naming=("instances.json", names)):
        kit.run(reader(kit, [image(1)], things))


@clause("missing-image", "forward")
def missing_image(kit: Kit) -> None:
    """A missing image is a FileNotFoundError that names it. After a repair no image is lost."""
    module = reader(kit, numbered(range(4)), batch_size=2)
    (path := Path(module.image_dir, "1.jpg")).unlink()
    with kit.raises(FileNotFoundError, naming=("1.jpg",)):
        kit.run(module)
    path.write_bytes(content(1))
    equal(ids_read(kit, module, 2), [0, 1, 2, 3])


@clause("device-or-placement", "__init__")
def device_or_placement(kit: Kit) -> None:
    """A placement needs an sbp, and rules out a device. Otherwise it is a ValueError."""
    placement, sbp = kit.flow.placement("cpu", ranks=[0]), kit.flow.sbp.broadcast
    for options in ({}, {"sbp": sbp, "device": "cpu"}):
        with kit.raises(ValueError):
            kit.make(**kit.typical_arguments(), placement=placement, **options)


@on_ranks(
    "partition",
    "forward",
    cases={"in-turn": params(stride_partition=True), "in-runs": params(stride_partition=False)},
)
def partition(kit: Kit, stride_partition: bool) -> None:
    """The ranks divide the endless sequence of epochs. With stride_partition they take its images
    in turn. Otherwise each takes a run of ceil(images / ranks). A local batch has batch_size."""
    ranks = Ranks(kit, "cpu")
    run = 1 if stride_partition else 3
    stream = np.arange(12 * ranks.count) % ranks.uneven
    module = reader(kit, numbered(range(ranks.uneven)), None, 4, stride_partition=stride_partition)
    due = stream.reshape(-1, ranks.count, run)[:, ranks.rank].ravel()
    equal(ids_read(kit, module, 3), due.tolist())


@on_ranks(
    "global",
    "forward",
    cases={"split": params(sbp="split-0"), "broadcast": params(sbp="broadcast")},
)
def global_batch(kit: Kit, sbp: str) -> None:
    """With split(0) the ranks share a batch of batch_size, and a shuffled epoch still has each
    image once. With broadcast each has the whole stream. Neither needs a seed."""
    ranks = Ranks(kit, "cpu")
    size, layout = 4 * ranks.count, {"placement": ranks.all, "sbp": ranks.sbp(sbp)}
    module = reader(kit, numbered(range(2 * size)), None, size, shuffle=True, **layout)
    batches = [kit.run(module) for _ in range(2)]
    equal([(t.shape[0], tuple(t.sbp)) for t in batches[0]], [(size, (ranks.sbp(sbp),))] * 7)
    equal([tuple(t.shape) for t in batches[0][1:3]], [(size,), (size, 2)])
    own = ranks.each([id for batch in batches for id in kit.host(batch[1].to_local())])
    for epoch in own if sbp == "broadcast" else [np.ravel(own).tolist()]:
        equal(sorted(epoch), list(range(2 * size)))
    equal(len(set(map(tuple, own))), 1 if sbp == "broadcast" else ranks.count)
