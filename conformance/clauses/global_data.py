"""The reader, the decoders and CoinFlip on several ranks. Each rank writes the same parts."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from conformance.clauses.record_reader import read, reader
from conformance.harness import pictures
from conformance.harness.kit import Kit
from conformance.harness.part_files import entry, feature, framed, ids, numbered, write_parts
from conformance.harness.ranks import Ranks
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import equal, holds

readers = Chapter("global", ["OFRecordReader"], kind="distributed")
flips = Chapter("global", ["CoinFlip"], kind="distributed")
crops = Chapter("global", ["OFRecordImageDecoderRandomCrop"], kind="distributed")
resizing = Chapter("global", ["Resize"], kind="distributed")


def own_ids(ranks: Ranks, parts: int, count: int) -> list[int]:
    """The first `count` that this rank reads, if each part has two records."""
    return np.resize(ranks.piece(np.arange(2 * parts).reshape(parts, 2), "split-0"), count).tolist()


def id_tensor(kit: Kit, batch: Any) -> Any:
    return kit.nn.OFRecordRawDecoder("id", shape=(), dtype=kit.flow.int64)(batch)


def piece_ids(kit: Kit, batch: Any) -> list[int]:
    return kit.host(id_tensor(kit, batch).to_local()).tolist()


@readers("reader-local", "forward")
def reader_local(kit: Kit) -> None:
    """Without a placement the ranks still divide the parts: neighbouring ones, with more for the
    lowest ranks. Each goes round its own, in batches of the full size."""
    ranks = Ranks(kit, "cpu")
    for parts in (ranks.count, ranks.count + 1, 3 * ranks.count - 1):
        equal(read(kit, reader(kit, (2,) * parts, batch_size=3), 5), own_ids(ranks, parts, 15))


@readers("reader-split", "forward")
def reader_split(kit: Kit) -> None:
    """With split(0) the batch size is that of the whole. Each rank fills its piece from its own
    parts, and a decoder keeps the layout."""
    ranks = Ranks(kit, "cpu")
    parts, size = ranks.count + 1, 3 if ranks.rank == 0 else 2
    module = reader(
        kit, (2,) * parts, batch_size=ranks.uneven, placement=ranks.all, sbp=ranks.sbp("split-0")
    )
    for due in np.reshape(own_ids(ranks, parts, 3 * size), (3, size)):
        batch = kit.run(module)
        equal((tuple(batch.shape), batch.placement), ((ranks.uneven,), ranks.all))
        equal(piece_ids(kit, batch), due.tolist())


@readers("reader-broadcast", "forward")
def reader_broadcast(kit: Kit) -> None:
    """With broadcast every rank gets the same full stream, even if shuffled without a seed."""
    ranks = Ranks(kit, "cpu")
    options = {"batch_size": 40, "placement": ranks.all, "sbp": ranks.sbp("broadcast")}
    equal(piece_ids(kit, kit.run(reader(kit, (2,) * 4, **options))), list(range(8)) * 5)
    shuffled = piece_ids(kit, kit.run(reader(kit, (9,) * 4, random_shuffle=True, **options)))
    equal(ranks.each(shuffled), [shuffled] * ranks.count)


@readers("reader-subset", "forward")
def reader_subset(kit: Kit) -> None:
    """Only the ranks of the placement read, and they divide all the parts."""
    ranks = Ranks(kit, "cpu")
    first = ranks.placement([0])
    batch = kit.run(reader(kit, (2, 1), batch_size=4, placement=first, sbp=ranks.sbp("split-0")))
    ranks.expect(id_tensor(kit, batch), [0, 1, 2, 0], dtype="int64", on=first)
    equal(batch.to_local().numel(), 0 if ranks.rank else 4)


@readers("reader-shuffle-parts", "forward")
def reader_shuffle_parts(kit: Kit) -> None:
    """With shuffle_after_epoch, parts move between ranks, and in each epoch one rank has each."""
    ranks = Ranks(kit, "cpu")
    module = reader(kit, (1,) * 3 * ranks.count, batch_size=3, shuffle_after_epoch=True)
    epochs = np.array([ranks.each(read(kit, module, 1)) for _ in range(8)])
    equal(epochs[0].ravel().tolist(), list(range(3 * ranks.count)))
    for epoch in epochs:
        equal(sorted(epoch.ravel().tolist()), list(range(3 * ranks.count)))
    holds(len(np.unique(epochs[:, ranks.rank])) > 3, "other ranks' parts in later epochs")


@readers("reader-few-parts", "forward")
def reader_few_parts(kit: Kit) -> None:
    """Fewer parts than ranks is a ValueError on every rank."""
    ranks = Ranks(kit, "cpu")
    for layout in ({}, {"placement": ranks.all, "sbp": ranks.sbp("split-0")}):
        with kit.raises(ValueError):
            kit.run(reader(kit, (2,) * (ranks.count - 1), batch_size=ranks.count, **layout))


@readers("reader-empty-parts", "forward")
def reader_empty_parts(kit: Kit) -> None:
    """A rank whose own parts are all empty raises ValueError, unless a shuffle brings it others."""
    ranks = Ranks(kit, "cpu")
    sizes = (1,) + (0,) * (2 * ranks.count - 1)
    equal(read(kit, reader(kit, sizes, batch_size=30, shuffle_after_epoch=True), 1), [0] * 30)
    if ranks.rank > 0:
        with kit.raises(ValueError):
            kit.run(reader(kit, sizes))


@readers("reader-damage", "forward")
def reader_damage(kit: Kit) -> None:
    """In a global batch, one rank's damaged part is a ValueError on every rank. After a repair no
    rank has lost a record."""
    ranks = Ranks(kit, "cpu")
    parts = [numbered(range(10 * rank, 10 * rank + 3)) for rank in range(ranks.count)]
    folder, name = write_parts(kit, *parts[:-1], parts[-1][:-30]), f"part-{ranks.count - 1}"
    module = kit.make(
        folder, ranks.count, ranks.count, placement=ranks.all, sbp=ranks.sbp("split-0")
    )
    drawn = ids(kit, kit.run(module))
    with kit.raises(ValueError, naming=(name,)):
        kit.run(module)
    Path(folder, name).write_bytes(parts[-1])
    equal(
        [drawn, ids(kit, kit.run(module))],
        [[10 * r + k for r in range(ranks.count)] for k in (0, 1)],
    )


def pieces_drawn(kit: Kit, ranks: Ranks, sbp: str, seed: int | None) -> set[tuple[int, ...]]:
    module = kit.make(96 * ranks.count, seed, placement=ranks.all, sbp=ranks.sbp(sbp))
    return set(map(tuple, ranks.each(kit.host(kit.run(module).to_local()))))


@flips("flips", "forward")
def seeded_flips(kit: Kit) -> None:
    """With a seed, each piece of a split has its own stream, and a broadcast's copies agree."""
    ranks = Ranks(kit, "cpu")
    equal(len(pieces_drawn(kit, ranks, "split-0", 7)), ranks.count)
    equal(pieces_drawn(kit, ranks, "split-0", 7), pieces_drawn(kit, ranks, "split-0", 7))
    equal(len(pieces_drawn(kit, ranks, "broadcast", 7)), 1)


@flips("unseeded-flips", "forward")
def unseeded_flips(kit: Kit) -> None:
    """Without a seed too, a broadcast's copies agree, and a split's pieces differ."""
    ranks = Ranks(kit, "cpu")
    equal(len(pieces_drawn(kit, ranks, "broadcast", None)), 1)
    equal(len(pieces_drawn(kit, ranks, "split-0", None)), ranks.count)


def image_batch(kit: Kit, ranks: Ranks, images: list[np.ndarray], size: int, sbp: str) -> Any:
    """Rank r's part has image r."""
    parts = [
        framed(pictures.record(pictures.encoded(image)) + entry("id", feature("int64", [number])))
        for number, image in enumerate(images)
    ]
    layout = {"placement": ranks.all, "sbp": ranks.sbp(sbp)}
    return kit.nn.OFRecordReader(write_parts(kit, *parts), size, len(parts), **layout)()


@resizing("image-pipeline", "forward")
def image_pipeline(kit: Kit) -> None:
    """A split batch goes through the image decoder, Resize and CropMirrorNormalize, and each image
    stays beside its label."""
    ranks = Ranks(kit, "cpu")
    images = [np.full((8 + rank, 16, 3), 20 * rank, np.uint8) for rank in range(ranks.count)]
    batch = image_batch(kit, ranks, images, ranks.uneven, "split-0")
    resized = kit.run(kit.make((4, 3)), kit.nn.OFRecordImageDecoder("encoded", "RGB")(batch))[0]
    labels = np.array(ids(kit, batch))
    equal(labels.tolist(), [0, *np.repeat(range(ranks.count), 2)])
    due = np.broadcast_to(20 * labels[:, None, None, None], (ranks.uneven, 3, 3, 4))
    ranks.expect(kit.nn.CropMirrorNormalize("RGB")(resized), due)


@crops(
    "random-crops",
    "forward",
    cases={"split": params(sbp="split-0"), "broadcast": params(sbp="broadcast")},
)
def random_crops(kit: Kit, sbp: str) -> None:
    """Each piece of a split batch has windows of its own, and a broadcast's copies agree."""
    ranks = Ranks(kit, "cpu")
    batch = image_batch(kit, ranks, [pictures.smooth(48, 64)] * ranks.count, 6 * ranks.count, sbp)
    windows = kit.run(kit.make("encoded", "RGB", random_seed=3), batch).to_local().numpy()
    sizes = ranks.each([length for window in windows for length in window.shape])
    equal(len(set(map(tuple, sizes))), 1 if sbp == "broadcast" else ranks.count)
