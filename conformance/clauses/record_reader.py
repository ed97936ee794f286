"""OFRecordReader. It belongs to the CPU, unless the backend's device reads records."""

from __future__ import annotations

import itertools
import struct
from collections import Counter
from pathlib import Path
from typing import Any

from conformance.harness.kit import Kit
from conformance.harness.part_files import entry, feature, framed, ids, numbered, write_parts
from conformance.model.clause import Chapter, params
from conformance.numerics.checks import equal, holds, same

clause = Chapter("reader", ["OFRecordReader"])


def parts_of(*sizes: int) -> list[range]:
    """The ids in each part, counting from 0."""
    ends = list(itertools.accumulate(sizes))
    return [range(end - size, end) for end, size in zip(ends, sizes, strict=True)]


def reader(kit: Kit, sizes: tuple[int, ...], **options: Any) -> Any:
    folder = write_parts(kit, *map(numbered, parts_of(*sizes)))
    return kit.make(folder, data_part_num=len(sizes), **options)


def read(kit: Kit, module: Any, batches: int) -> list[int]:
    return [id for _ in range(batches) for id in ids(kit, kit.run(module))]


@clause(
    "order",
    "forward",
    cases={
        "one-part": params(sizes=(5,), batch_size=1),
        "across-parts": params(sizes=(3, 2), batch_size=2),
        "whole-epochs": params(sizes=(2, 2), batch_size=4),
        "batch-beyond-data": params(sizes=(2, 1), batch_size=7),
        "one-record": params(sizes=(1,), batch_size=3),
        "twelve-parts": params(sizes=(1, 2) * 6, batch_size=5),
        "past-4096": params(sizes=(4099, 257), batch_size=1031),
    },
)
def order(kit: Kit, sizes: tuple[int, ...], batch_size: int) -> None:
    """The parts, in numeric order, form one endless stream. Every batch is full, and crosses the
    ends of parts and epochs."""
    module, total = reader(kit, sizes, batch_size=batch_size), sum(sizes)
    for batch in range(3 * total // batch_size + 2):
        start = batch * batch_size
        kit.expect_values(
            ids(kit, kit.run(module)), [i % total for i in range(start, start + batch_size)]
        )


@clause("output", "forward")
def output(kit: Kit) -> None:
    """A batch has shape (batch_size,) and dtype flow.record, on the reader's device, without a
    gradient. A slice of it can be decoded, and its numpy() is a RuntimeError."""
    batch = kit.run(reader(kit, (5,), batch_size=4))
    equal((tuple(batch.shape), len(batch), batch.numel()), ((4,), 4, 4))
    equal((batch.dtype, batch.requires_grad), (kit.flow.record, False))
    kit.on_device(batch, kit.record_device)
    equal(ids(kit, batch[1:3]), [1, 2])
    with kit.raises(RuntimeError):
        batch.numpy()


@clause("empty-batch", "forward")
def empty_batch(kit: Kit) -> None:
    """A batch_size of 0 gives batches of shape (0,)."""
    equal(tuple(kit.run(reader(kit, (2,), batch_size=0)).shape), (0,))


@clause("clone", "forward")
def clone(kit: Kit) -> None:
    """A clone of a batch holds the same records."""
    equal(ids(kit, kit.run(reader(kit, (3,), batch_size=2)).clone()), [0, 1])


@clause(
    "names",
    "forward",
    cases={
        "prefix": params(names=["train.0", "train.1"], part_name_prefix="train."),
        "padded": params(names=["part-00000", "part-00001"], part_name_suffix_length=5),
        "longer-than-padding": params(
            names=[f"part-{n}" for n in range(11)], part_name_suffix_length=1
        ),
        "spaces-and-accents": params(
            names=["données 00", "données 01"],
            part_name_prefix="données ",
            part_name_suffix_length=2,
        ),
    },
)
def part_names(kit: Kit, names: list[str], **options: Any) -> None:
    """Part i is named by the prefix and i, padded with zeros to part_name_suffix_length digits.
    Other files, later parts included, are ignored."""
    count = len(names)
    decoys = [f"part-{count}", "part-000", "README"]
    parts = [numbered([n]) for n in range(count)] + [numbered([-1])] * len(decoys)
    folder = write_parts(kit, *parts, names=names + decoys)
    module = kit.make(folder, batch_size=count + 1, data_part_num=count, **options)
    equal(read(kit, module, 1), [*range(count), 0])


@clause("large-records", "forward")
def large_records(kit: Kit) -> None:
    """Records of any length are read whole, however they lie across a read buffer's ends."""
    sizes = [1, 127, 128, 4096, 65531, 3, 110_000, 1_100_000, 2, 4_500_000]
    blobs = [kit.random.bytes(size) for size in sizes]
    part = b"".join(framed(entry("blob", feature("bytes", [blob]))) for blob in blobs)
    batch = kit.run(kit.make(write_parts(kit, part), batch_size=len(blobs) + 1))
    decoded = kit.nn.OFRecordBytesDecoder("blob")(batch).numpy()
    for got, blob in zip(decoded, [*blobs, blobs[0]], strict=True):
        holds(got.tobytes() == blob, f"the {len(blob)} bytes that were written")


@clause("independent", "forward")
def independent(kit: Kit) -> None:
    """Readers of one folder do not affect each other, and eval mode changes nothing."""
    folder = write_parts(kit, numbered(range(5)))
    first, second = kit.make(folder, batch_size=2), kit.make(folder, batch_size=2)
    equal([read(kit, m, 1) for m in (first, second, first.eval())], [[0, 1], [0, 1], [2, 3]])


@clause("opens-at-first-call", "__init__")
def opens_at_first_call(kit: Kit) -> None:
    """The constructor touches no file. The first call fixes the folder and the shuffling."""
    folder = kit.folder() / "later"
    module = kit.make(str(folder), batch_size=3)
    folder.mkdir()
    (folder / "part-0").write_bytes(numbered(range(50)))
    equal(read(kit, module, 1), [0, 1, 2])
    module.ofrecord_dir, module.random_shuffle = write_parts(kit, numbered([-1])), True
    equal(read(kit, module, 2), [3, 4, 5, 6, 7, 8])


@clause(
    "shuffle-window",
    "forward",
    cases={f"buffer-{size}": params(size=size) for size in (2, 7, 64)}
    | {"default-buffer": params(size=None)},
)
def shuffle_window(kit: Kit, size: int | None) -> None:
    """With random_shuffle, output k is drawn from the first k + shuffle_buffer_size records of the
    stream, and from all over that buffer. None is repeated, and none is lost."""
    options = {} if size is None else {"shuffle_buffer_size": size}
    size = size or 1024
    # A given record stays in the buffer through this many draws less than once in 10^13 runs.
    count = 31 * (size + 20)
    module = reader(
        kit, (count, size), batch_size=size + 20, random_shuffle=True, random_seed=7, **options
    )
    drawn = read(kit, module, 31)
    equal([(k, id) for k, id in enumerate(drawn) if id >= k + size], [])
    equal([id for id, times in Counter(drawn).items() if times > 1], [])
    equal(set(range(count - 31 * size)) - set(drawn), set())
    holds(any(id == k + size - 1 for k, id in enumerate(drawn)), "the newest record can be drawn")
    holds(any(id < k - size // 2 for k, id in enumerate(drawn)), "an old record can stay")


@clause("shuffle-across-epochs", "forward")
def shuffle_across_epochs(kit: Kit) -> None:
    """The buffer is never drained, so an epoch need not be a permutation, but the outputs so far
    are the stream so far less one buffer. A buffer of 1 keeps the order."""
    module = reader(
        kit, (3, 2), batch_size=50, random_shuffle=True, shuffle_buffer_size=12, random_seed=3
    )
    drawn = read(kit, module, 4)
    equal(Counter(drawn) - Counter(i % 5 for i in range(200 + 11)), Counter())
    epochs = [sorted(drawn[start : start + 5]) for start in range(0, 200, 5)]
    holds(any(epoch != list(range(5)) for epoch in epochs), "epochs that mix in the buffer")
    module = reader(kit, (3, 2), batch_size=7, random_shuffle=True, shuffle_buffer_size=1)
    equal(read(kit, module, 1), [0, 1, 2, 3, 4, 0, 1])


@clause("shuffle-seed", "forward")
def shuffle_seed(kit: Kit) -> None:
    """Equal seeds give one order, whatever the batch size, and only their low 32 bits count. Other
    seeds give other orders, and -1 and None a fresh one each time."""

    def drawn(seed: int | None, batch_size: int = 60) -> list[int]:
        options = {"random_shuffle": True, "shuffle_buffer_size": 32, "random_seed": seed}
        return read(kit, reader(kit, (99,), batch_size=batch_size, **options), 60 // batch_size)

    for seed in (0, 7):
        equal(drawn(seed, batch_size=4), drawn(seed))
    equal(drawn(7 + 2**32), drawn(7))
    orders = [tuple(drawn(seed)) for seed in (0, 6, 7, 8, 7 + 2**16, -1, -1, None, None)]
    equal(len(set(orders)), len(orders))


@clause("unshuffled-by-default", "forward")
def unshuffled_by_default(kit: Kit) -> None:
    """Without random_shuffle, the buffer's size and the seed have no effect."""
    module = reader(kit, (9, 9), batch_size=20, shuffle_buffer_size=8, random_seed=5)
    equal(read(kit, module, 1), [*range(18), 0, 1])


@clause(
    "shuffle-parts",
    "forward",
    cases={
        "uneven": params(sizes=(3, 1, 4, 2, 5), batch_size=4),
        "even": params(sizes=(2,) * 8, batch_size=16),
    },
)
def shuffle_parts(kit: Kit, sizes: tuple[int, ...], batch_size: int) -> None:
    """With shuffle_after_epoch the first epoch is in order. Each later one has every part once,
    whole and in its own order, and the parts' order changes from epoch to epoch."""
    total, part_at = sum(sizes), {part[0]: part for part in parts_of(*sizes)}
    module = reader(kit, sizes, batch_size=batch_size, shuffle_after_epoch=True)
    stream = read(kit, module, 8 * total // batch_size)
    epochs = [stream[start : start + total] for start in range(0, 8 * total, total)]
    equal(epochs[0], list(range(total)))
    for epoch in epochs:
        equal(sorted(epoch), list(range(total)))
        equal(epoch, [id for first in epoch if first in part_at for id in part_at[first]])
    holds(len(set(map(tuple, epochs))) >= 4, f"several orders among {epochs}")


@clause("shuffle-parts-seed", "forward")
def shuffle_parts_seed(kit: Kit) -> None:
    """The parts' orders are the same in every run, whatever random_seed is. One part keeps its
    order."""
    options = {"batch_size": 40, "shuffle_after_epoch": True}
    first, *others = (
        read(kit, reader(kit, (1,) * 8, random_seed=s, **options), 1) for s in (1, 2, -1)
    )
    equal(others, [first, first])
    equal(read(kit, reader(kit, (5,), **options), 1), [0, 1, 2, 3, 4] * 8)


@clause("both-shuffles", "forward")
def both_shuffles(kit: Kit) -> None:
    """With both shuffles, the buffer draws from the stream of reordered parts."""
    options = {"batch_size": 90, "shuffle_after_epoch": True}
    stream = read(kit, reader(kit, (3,) * 6, **options), 2)
    both = reader(
        kit, (3,) * 6, random_shuffle=True, shuffle_buffer_size=3, random_seed=1, **options
    )
    drawn = read(kit, both, 1)
    for k in range(90):
        equal(Counter(drawn[: k + 1]) - Counter(stream[: k + 3]), Counter())
    holds(drawn != stream[:90], "records move too")


@clause("arguments", "__init__")
def arguments(kit: Kit) -> None:
    """The arguments are kept as attributes of their names, but random_seed as seed. None shows in
    repr, and the state dict is empty."""
    names = (
        "ofrecord_dir",
        "batch_size",
        "data_part_num",
        "part_name_prefix",
        "part_name_suffix_length",
        "random_shuffle",
        "shuffle_buffer_size",
        "shuffle_after_epoch",
    )
    defaults, others = (
        ["data", 1, 1, "part-", -1, False, 1024, False],
        ["d", 2, 3, "p", 4, True, 5, True],
    )
    for module, due in [(kit.make("data"), defaults), (kit.make(*others, 6), others)]:
        equal([getattr(module, name) for name in names], due)
        equal((repr(module), dict(module.state_dict())), ("OFRecordReader()", {}))
    equal(module.seed, 6)


@clause("device", "forward")
def device(kit: Kit) -> None:
    """The device may be the CPU, by name or as an object, and name has no effect."""
    for where in ("cpu", kit.flow.device("cpu")):
        equal(read(kit, reader(kit, (3,), batch_size=2, device=where, name="old"), 1), [0, 1])


@clause("device-refused", "forward")
def device_refused(kit: Kit) -> None:
    """Records cannot be read on a GPU: device="cuda" is a RuntimeError."""
    with kit.raises(RuntimeError):
        kit.run(reader(kit, (3,), device="cuda"))


@clause("placement", "forward")
def placement(kit: Kit) -> None:
    """With a placement and split(0) or broadcast, one process gets the usual batches as global
    tensors, and a decoder passes the placement on."""
    where = kit.flow.placement("cpu", ranks=[0])
    for sbp in (kit.flow.sbp.split(0), kit.flow.sbp.broadcast, [kit.flow.sbp.split(0)]):
        batch = kit.run(reader(kit, (2, 1), batch_size=4, placement=where, sbp=sbp))
        decoded = kit.nn.OFRecordRawDecoder("id", shape=(), dtype=kit.flow.int64)(batch)
        same(batch.is_global, True)
        equal((batch.placement, decoded.placement), (where, where))
        kit.expect(decoded.to_local(), [0, 1, 2, 0], "int64", "cpu")


@clause("placement-arguments", "__init__")
def placement_arguments(kit: Kit) -> None:
    """These are AssertionErrors in the constructor: a placement or an sbp without the other, a
    placement beside a device, and a list of sbp that does not fit the placement's axes."""
    where, sbp = kit.flow.placement("cpu", ranks=[0]), kit.flow.sbp.broadcast
    for options in [
        {"placement": where},
        {"sbp": sbp},
        {"placement": where, "sbp": sbp, "device": "cpu"},
        {"placement": where, "sbp": [sbp, sbp]},
    ]:
        with kit.raises(AssertionError):
            kit.make("data", **options)


@clause("float-batch-size", "forward")
def float_batch_size(kit: Kit) -> None:
    """A batch_size that is a float is a TypeError."""
    with kit.raises(TypeError):
        kit.run(reader(kit, (3,), batch_size=2.0))


@clause(
    "bad-settings",
    "forward",
    cases={
        "negative-batch": params(batch_size=-1),
        "no-parts": params(data_part_num=0),
        "no-buffer": params(random_shuffle=True, shuffle_buffer_size=0),
        "split-1": params(split=1),
    },
)
def bad_settings(kit: Kit, split: int = 0, **options: Any) -> None:
    """These are ValueErrors: a negative batch size, no parts, shuffling without a buffer, and a
    split of any axis but 0."""
    if split:
        options = {
            "placement": kit.flow.placement("cpu", ranks=[0]),
            "sbp": kit.flow.sbp.split(split),
        }
    with kit.raises(ValueError):
        kit.run(kit.make(write_parts(kit, numbered(range(3))), **options))


@clause("batch-size-fixed", "forward")
def batch_size_fixed(kit: Kit) -> None:
    """Changing batch_size after the first call is a ValueError, and loses no record."""
    module = reader(kit, (9,), batch_size=2)
    read(kit, module, 1)
    module.batch_size = 3
    with kit.raises(ValueError):
        kit.run(module)
    module.batch_size = 2
    equal(read(kit, module, 1), [2, 3])


@clause(
    "missing-part", "forward", cases={"folder": params(present=0), "last-part": params(present=2)}
)
def missing_part(kit: Kit, present: int) -> None:
    """A missing folder or part is a FileNotFoundError that names it, at the first call."""
    folder = write_parts(kit, *[numbered(range(9))] * present) + ("" if present else "/absent")
    module = kit.make(folder, data_part_num=3)
    with kit.raises(FileNotFoundError, naming=(f"part-{present}" if present else "absent",)):
        kit.run(module)


@clause(
    "empty-parts",
    "forward",
    cases={
        "some": params(sizes=(0, 2, 0, 0, 1, 0)),
        "shuffled": params(sizes=(0, 0, 3, 0), shuffle_after_epoch=True),
        "all": params(sizes=(0, 0)),
        "the-only-one": params(sizes=(0,)),
    },
)
def empty_parts(kit: Kit, sizes: tuple[int, ...], **options: Any) -> None:
    """A part of no bytes is passed over. If all are empty, that is a ValueError."""
    module = reader(kit, sizes, batch_size=40, **options)
    if any(sizes):
        equal(read(kit, module, 3), [0, 1, 2] * 40)
    else:
        with kit.raises(ValueError):
            kit.run(module)


def expect_damage(kit: Kit, damage: bytes) -> None:
    """The damage ends the middle one of three parts, after two good records."""
    good = numbered([2, 3])
    folder = write_parts(kit, numbered([0, 1]), good + damage, numbered(range(4, 40)))
    module = kit.make(folder, batch_size=2, data_part_num=3)
    equal(read(kit, module, 2), [0, 1, 2, 3])
    with kit.raises(ValueError, naming=(str(Path(folder, "part-1")), str(len(good)))):
        kit.run(module)


@clause(
    "cut-short",
    "forward",
    cases={
        "one-byte-short": params(damage=numbered([1])[:-1]),
        "after-the-length": params(damage=numbered([1])[:8]),
        "inside-the-length": params(damage=numbered([1])[:3]),
    },
)
def cut_short(kit: Kit, damage: bytes) -> None:
    """A part that ends inside a record is a ValueError that names the file and the record's byte
    offset. The records before it are delivered first, and none is made from the next part."""
    expect_damage(kit, damage)


@clause(
    "bad-framing",
    "forward",
    cases={
        "zero-length": params(damage=struct.pack("<q", 0) + numbered([4])),
        "negative-length": params(damage=struct.pack("<q", -5) + numbered([4])),
        "huge-length": params(damage=struct.pack("<q", 2**50) + numbered([4])),
        "not-protobuf": params(damage=framed(b"\xff" * 12)),
        "overlong-field": params(damage=framed(numbered([4])[8:-1])),
        "text": params(damage=b"id,label\n1,2\n3,4\n"),
    },
)
def bad_framing(kit: Kit, damage: bytes) -> None:
    """A length that is not positive or runs past the file, and a payload that is not an OFRecord
    message, are ValueErrors that name the file and the byte offset, after the good records."""
    expect_damage(kit, damage)
