"""COCOReader."""

from __future__ import annotations

import os
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from spec_ref.core import dtypes, ranks
from spec_ref.core.creation import buffer_of, tensor
from spec_ref.core.devices import CPU, Device, DeviceLike, as_device, ready_kernels
from spec_ref.core.placement import Layout, Placement
from spec_ref.core.tensor import Tensor
from spec_ref.limits import Limit
from spec_ref.nn import arguments, sources
from spec_ref.nn.coco_annotations import Image, read_images
from spec_ref.nn.stateful import StatefulModule

BATCH_SIZE = Limit("the batch_size of a COCOReader", 2**16, "images")


class _Batches:
    """One reader's share of an endless sequence of epochs, as lists of the images' numbers."""

    def __init__(
        self, groups: list[int], size: int, reader: int, readers: int, run: int, seed: int | None
    ) -> None:
        """The readers take turns, `run` images at a time. A batch has images of one group."""
        self._groups, self._size, self._seed = groups, size, seed
        self._reader, self._readers, self._run = reader, readers, run
        self._taken, self._epoch, self._order = 0, 0, self._order_of(0)
        self._begun: deque[list[int]] = deque()
        self._unfilled: dict[int, list[int]] = {}

    def _order_of(self, epoch: int) -> Any:
        if self._seed is None:
            return range(len(self._groups))
        return np.random.default_rng([self._seed, epoch]).permutation(len(self._groups))

    def _next_image(self) -> int:
        turn, within = divmod(self._taken, self._run)
        position = (turn * self._readers + self._reader) * self._run + within
        epoch, place = divmod(position, len(self._groups))
        if epoch != self._epoch:
            self._epoch, self._order = epoch, self._order_of(epoch)
        self._taken += 1
        return int(self._order[place])

    def first(self) -> list[int]:
        """The batch that was begun first, once it is full."""
        while not self._begun or len(self._begun[0]) < self._size:
            group = self._groups[image := self._next_image()]
            if not (batch := self._unfilled.setdefault(group, [])):
                self._begun.append(batch)
            batch.append(image)
            if len(batch) == self._size:
                del self._unfilled[group]
        return self._begun[0]

    def drop_first(self) -> None:
        self._begun.popleft()


class COCOReader(StatefulModule):
    """Reads batches of images and their objects, as one stream that starts again at its end.

    The images go in the order of their ids. Crowds are left out, and so is an object whose box is
    empty once it is cut to the image. No file is touched before the first call, which also fixes
    the settings. Threads may share a reader, and a copy goes on from the same place.

    Several ranks divide each epoch. Without a placement each gets `batch_size` images; with
    ``split(0)`` they share that many. With ``broadcast`` all read the same stream.

    Args:
        annotation_file: COCO's JSON, with ``images``, ``annotations`` and ``categories``.
        image_dir: the folder in which each ``file_name`` is found.
        shuffle: give each epoch a random order of its own.
        random_seed: for those orders. Ranks without a placement need one to agree on them.
        group_by_aspect_ratio: the images of a batch all have the same ``height // width``. The
            batches come in the order of their first images.
        remove_images_without_annotations: leave out an image unless one of its boxes is over 1
            pixel wide and high. If its first object has keypoints, it also needs 10 visible ones.
        stride_partition: ranks take the images in turn. Otherwise each takes a run of them.
        device: the CPU, or a device with record kernels, such as ``"numba"``.
        placement, sbp: instead of `device`, to give global tensors.
    """

    _STATE = ("_batches",)

    def __init__(
        self,
        annotation_file: str | os.PathLike[str],
        image_dir: str | os.PathLike[str],
        batch_size: int,
        shuffle: bool = True,
        random_seed: int | None = None,
        group_by_aspect_ratio: bool = True,
        remove_images_without_annotations: bool = True,
        stride_partition: bool = True,
        device: DeviceLike | None = None,
        placement: Placement | None = None,
        sbp: sources.SbpArgument = None,
    ) -> None:
        super().__init__()
        self.annotation_file, self.image_dir = annotation_file, image_dir
        self.batch_size = arguments.integer("batch_size", batch_size, low=1)
        BATCH_SIZE.check(self.batch_size)
        self.shuffle = shuffle
        self.random_seed, self._has_seed = sources.seed_attributes(random_seed)
        self.group_by_aspect_ratio = group_by_aspect_ratio
        self.remove_images_without_annotations = remove_images_without_annotations
        self.stride_partition = stride_partition
        self.device = CPU if device is None and placement is None else device
        self.placement = placement
        self.sbp = sources.checked_sbp(device, placement, sbp, ValueError)
        self._batches: _Batches | None = None

    def forward(self) -> tuple[Tensor, ...]:
        """Seven tensors, each with an entry for each image. All but two are tensor buffers.

        1. The bytes of its file, as int8.
        2. Its id, in an int64 ``(N,)``.
        3. Its height and width, in an int32 ``(N, 2)``.
        4. Its boxes, float32 ``(objects, 4)``: the first and last pixels, as left, top, right and
           bottom.
        5. Their labels, int32. The categories count from 1, in the order of their ids.
        6. The points of their polygons, float32 ``(points, 2)``.
        7. For each point, int32 ``(points, 3)``: its place in its polygon, that one's place in its
           object, and the object's place.

        Raises:
            ValueError: at the first call, naming the entry of the annotation file that is at fault.
            OSError: if a file cannot be read. After a repair, the next call gives the same batch.
        """
        with self._lock:
            if self._batches is None:
                self._start()
            assert self._batches is not None
            if (layout := self._layout) is None:
                outputs = self._outputs(self._batches.first())
            else:
                outputs = self._global_outputs(self._batches, layout)
            self._batches.drop_first()
        return outputs

    def _start(self) -> None:
        world, size = ranks.world(), self.batch_size
        reader, readers = world.rank, world.size
        self._layout = layout = sources.batch_layout(self.placement, self.sbp, size)
        self._source = as_device(self.device) if layout is None else Device(layout.placement.type)
        if not ready_kernels(self._source).reads_records:
            raise RuntimeError(f"files cannot be read on {self._source}; read them on the CPU")
        seed = self.random_seed % 2**64 if self._has_seed else sources.fresh_seed(layout)
        self._folder = Path(self.image_dir)

        def read() -> list[Image]:
            only_annotated = bool(self.remove_images_without_annotations)
            return read_images(Path(self.annotation_file), only_annotated)

        self._images = read() if layout is None else world.together("reading annotations", read)
        if layout is not None:
            reader, readers = layout.piece_number(world.rank), layout.pieces(0)
            size = layout.piece_shape(world.rank)[0] or 1
        groups = [i.height // i.width if self.group_by_aspect_ratio else 0 for i in self._images]
        run = 1 if self.stride_partition else -(-len(groups) // readers)
        self._batches = _Batches(groups, size, reader, readers, run, seed if self.shuffle else None)

    def _outputs(self, numbers: list[int]) -> tuple[Tensor, ...]:
        images, device = [self._images[number] for number in numbers], self._source
        # Joined as text, so that a name that starts with a slash stays in the folder.
        files = [Path(f"{self._folder}/{image.file_name}").read_bytes() for image in images]
        sizes = np.array([(image.height, image.width) for image in images], np.int32)
        return (
            buffer_of([np.frombuffer(content, np.int8) for content in files], device),
            tensor([image.id for image in images], dtypes.int64, device),
            tensor(sizes.reshape(-1, 2), device=device),
            buffer_of([image.boxes.copy() for image in images], device),
            buffer_of([image.labels.copy() for image in images], device),
            buffer_of([image.points.copy() for image in images], device),
            buffer_of([image.point_places() for image in images], device),
        )

    def _global_outputs(self, batches: _Batches, layout: Layout) -> tuple[Tensor, ...]:
        world = ranks.world()
        numbers, is_member = batches.first(), layout.holds(world.rank)
        pieces = world.together("reading images", lambda: self._outputs(numbers * is_member))
        return tuple(
            Tensor._of(
                piece._values if is_member else piece._values.reshape((0,)),
                replace(layout, shape=(*layout.shape, *piece.shape[1:])),
            )
            for piece in pieces
        )
