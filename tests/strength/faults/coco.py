"""Faults of COCOReader."""

import numpy as np

from spec_ref import nn
from tests.strength.faults import caught_by


def changing(change):
    """A reader that has ``change(image)`` for each image of the annotation file."""

    class Changed(nn.COCOReader):
        def _start(self):
            super()._start()
            self._images = list(map(change, self._images))

    return Changed


def with_settings(**settings):
    class Changed(nn.COCOReader):
        def _start(self):
            vars(self).update(settings)
            super()._start()

    return Changed


@caught_by("coco.boxes")
class BoxEndsLate(changing(lambda image: image._replace(boxes=image.boxes + (np.arange(4) > 1)))):
    """A box ends at left + width."""


@caught_by("coco.outputs")
class LabelsFromZero(changing(lambda image: image._replace(labels=image.labels - 1))):
    """Labels count from 0."""


@caught_by("coco.groups")
class RatiosMixed(with_settings(group_by_aspect_ratio=False)):
    """It ignores group_by_aspect_ratio."""


@caught_by("coco.removal")
class EmptyImagesKept(with_settings(remove_images_without_annotations=False)):
    """It keeps images that have no objects."""


@caught_by("coco.partition")
class AlwaysInTurn(with_settings(stride_partition=True)):
    """It ignores stride_partition."""
