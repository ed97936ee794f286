from dataclasses import replace

import numpy as np

from spec_ref import nn
from spec_ref.kernels.host import OracleKernels
from tests.strength.faults import caught_by


class OwnOffset(nn.CropMirrorNormalize):
    def _crop(self, image_shape, which):
        crop = super()._crop(image_shape, which)
        top = self.offset(image_shape[0] - crop.height, self.crop_pos_y)
        left = self.offset(image_shape[1] - crop.width, self.crop_pos_x)
        return replace(crop, top=top, left=left)


class OtherOperands(OracleKernels):
    def crop_mirror_normalize(self, images, mirror, crop):
        mirror = np.zeros(len(images), np.int8) if mirror is None else mirror
        return super().crop_mirror_normalize(*self.changed(images, mirror, crop))


@caught_by("crop.position")
class AlwaysCentred(OwnOffset):
    """The crop position is ignored."""

    def offset(self, margin, position):
        return margin // 2


@caught_by("crop.offset-truncates")
class OffsetRounded(OwnOffset):
    """The offset is rounded, not truncated."""

    def offset(self, margin, position):
        return round(margin * position)


@caught_by("crop.offset-truncates")
class OffsetInDouble(OwnOffset):
    """The offset is formed in float64."""

    def offset(self, margin, position):
        return int(margin * position)


@caught_by("crop.mirror")
class MirrorBeforeCrop(OtherOperands):
    """The image is flipped before the window is chosen."""

    def changed(self, images, mirror, crop):
        return np.where(mirror[:, None, None, None], images[:, :, ::-1], images), None, crop


@caught_by("crop.mirror")
class OnlyPositiveMirrors(OtherOperands):
    """A negative flag does not flip."""

    def changed(self, images, mirror, crop):
        return images, mirror > 0, crop


@caught_by("crop.mirror")
class MirrorReversesChannels(OtherOperands):
    """A flip reverses the row's bytes, and so the channels."""

    def changed(self, images, mirror, crop):
        return np.where(mirror[:, None, None, None], images[..., ::-1], images), mirror, crop


@caught_by("crop.values")
class SignedPixels(OtherOperands):
    """Pixels are read as int8."""

    def changed(self, images, mirror, crop):
        return images.view(np.int8), mirror, crop


@caught_by("crop.values")
class HalfConstants(OtherOperands):
    """The mean is kept in float16."""

    def changed(self, images, mirror, crop):
        return images, mirror, replace(crop, mean=tuple(np.float16(crop.mean)))


@caught_by("crop.layout-argument")
class LastLayoutOneStd(OtherOperands):
    """With NHWC output, the first channel's std serves all."""

    def changed(self, images, mirror, crop):
        return images, mirror, replace(crop, std=crop.std[:1]) if crop.channels_last else crop


@caught_by("crop.values")
class RgbSwapped(nn.CropMirrorNormalize):
    """RGB reverses the channels."""

    def forward(self, input, mirror=None):
        y = super().forward(input, mirror)
        return y.copy_(y.numpy()[:, ::-1]) if self.color_space == "RGB" else y


@caught_by("crop.changing-sizes")
class WindowCached(nn.CropMirrorNormalize):
    """The first call's offsets serve all later calls."""

    def _crop(self, image_shape, which):
        return vars(self).setdefault("first_crop", super()._crop(image_shape, which))
